"""A gRPC server that stands between an agent and the daemon, so that a test can see and break the agent's sessions."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc

from chidori_proto.v1 import host_call_pb2 as pb

_SESSION = "/chidori.v1.HostCall/Session"


class Wiretap(grpc.GenericRpcHandler):
    """Forwards every RPC. `sent` has the agent's messages that reached the daemon, and `received` the daemon's."""

    def __init__(self, path, upstream):
        self.address, self.sent, self.received = f"unix://{path}", [], []
        self._sessions, self._is_lost = [], None
        self._upstream = grpc.insecure_channel(upstream)
        self._server = grpc.server(ThreadPoolExecutor(16), handlers=[self])
        self._server.add_insecure_port(self.address)
        self._server.start()

    def bodies(self, kind):
        """Return the bodies of the agent's or the daemon's messages of one kind, such as "call" or "closed"."""
        return [getattr(each, kind) for each in (*self.sent, *self.received) if each.WhichOneof("body") == kind]

    def cut(self):
        """Break the present stream."""
        self._sessions[-1].cancel()

    def cut_before(self, is_lost):
        """Break the stream once, in place of forwarding the first frame that has such a message."""
        self._is_lost = is_lost

    def close(self):
        self._server.stop(0).wait()
        self._upstream.close()

    def service(self, details):
        # On the wire every kind of RPC is a stream in both directions.
        return grpc.stream_stream_rpc_method_handler(partial(self._forward, details.method))

    def _forward(self, method, requests, context):
        is_session = method == _SESSION
        if is_session:
            self._sessions.append(context)
            requests = self._noted(requests, context)
        metadata = [each for each in context.invocation_metadata() if each.key == "authorization"]
        responses = self._upstream.stream_stream(method)(requests, metadata=metadata)
        if not context.add_callback(responses.cancel):
            responses.cancel()
        try:
            for response in responses:
                self.received += pb.SessionResponse.FromString(response).messages if is_session else ()
                yield response
        except grpc.RpcError as error:
            context.abort(error.code(), error.details())

    def _noted(self, frames, context):
        try:
            for frame in frames:
                messages = pb.SessionRequest.FromString(frame).messages
                if self._is_lost and any(map(self._is_lost, messages)):
                    self._is_lost = None
                    context.cancel()
                    return
                self.sent += messages
                yield frame
        except grpc.RpcError:  # The stream has been cut.
            return
