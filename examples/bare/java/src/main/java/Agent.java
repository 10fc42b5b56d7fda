import chidori.v1.Common.Failure;
import chidori.v1.HostCallGrpc;
import chidori.v1.HostCallOuterClass.*;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonElement;
import com.google.gson.JsonParser;
import com.google.protobuf.ByteString;
import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.StatusRuntimeException;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.concurrent.Callable;

/** A durable agent that uses only the generated gRPC stubs. docs/clients.md explains each call. */
public class Agent {
  static final String TOKEN = System.getenv("CHIDORI_RUN_TOKEN");
  static final Metadata.Key<String> REASON = Metadata.Key.of("chidori-reason", Metadata.ASCII_STRING_MARSHALLER);
  static final HostCallGrpc.HostCallBlockingStub HOST =
      HostCallGrpc.newBlockingStub(
          Grpc.newChannelBuilder(System.getenv("CHIDORI_ADDR"), InsecureChannelCredentials.create())
              .overrideAuthority("localhost")
              .maxInboundMessageSize(Integer.MAX_VALUE)
              .build());

  static Object announce(JsonElement topic) throws CallFailed {
    JsonElement ticket = call("step", Map.of("name", "ticket"), () -> {
      System.out.println("drawing a ticket");
      return UUID.randomUUID().toString();
    });
    var message = Map.of("role", "user", "content", topic);
    JsonElement reply = call("prompt", Map.of("messages", List.of(message)), null);
    JsonElement verdict = call("input", Map.of("prompt", "Publish it?"), null);
    return Map.of("ticket", ticket, "reply", reply, "verdict", verdict);
  }

  public static void main(String[] arguments) {
    try {
      serve();
    } catch (StatusRuntimeException error) {
      // A parked run is only waiting, so exit quietly. The daemon starts this program again when the wait ends.
      if (error.getTrailers() == null || !"REASON_PARKED".equals(error.getTrailers().get(REASON))) {
        throw error;
      }
    }
  }

  static void serve() {
    OpenResponse opened = HOST.open(OpenRequest.newBuilder().setToken(TOKEN).build());
    var finish = Finish.newBuilder();
    try {
      finish.setOutput(encode(announce(decode(opened.getInput()))));
    } catch (CallFailed error) {
      finish.setFailure(error.outcome.getFailure()).setCauseSeq(error.outcome.getSeq());
    }
    HOST.finish(FinishRequest.newBuilder().setToken(TOKEN).setFinish(finish).build());
  }

  /** Makes a call. For a step or tool, `work` does the job, and runs only if the journal has no result yet. */
  static JsonElement call(String function, Object args, Callable<Object> work) throws CallFailed {
    var call = Call.newBuilder().setFunction(function).setArgs(encode(args));
    CallResponse answer = HOST.call(CallRequest.newBuilder().setToken(TOKEN).setCall(call).setIdle(true).build());
    Outcome outcome = answer.hasProceed() ? complete(answer.getProceed().getNumber(), work) : answer.getOutcome();
    if (outcome.hasFailure()) {
      throw new CallFailed(outcome);
    }
    return decode(outcome.getResult());
  }

  static Outcome complete(long number, Callable<Object> work) {
    var completion = Completion.newBuilder().setNumber(number);
    try {
      completion.setResult(encode(work.call()));
    } catch (Exception error) {
      completion.setFailure(Failure.newBuilder().setType(error.getClass().getName()).setMessage(error.toString()));
    }
    return HOST.complete(CompleteRequest.newBuilder().setToken(TOKEN).setCompletion(completion).build()).getOutcome();
  }

  static ByteString encode(Object value) {
    // Sort the keys: Map.of orders them differently in each process, and `chidorictl verify` compares key order.
    Object ordered = value instanceof Map<?, ?> map ? new TreeMap<>(map) : value;
    return ByteString.copyFromUtf8(new GsonBuilder().serializeNulls().create().toJson(ordered));
  }

  static JsonElement decode(ByteString value) {
    return JsonParser.parseString(value.toStringUtf8());
  }

  static class CallFailed extends Exception {
    final Outcome outcome;

    CallFailed(Outcome outcome) {
      super(outcome.getFailure().getMessage());
      this.outcome = outcome;
    }
  }
}
