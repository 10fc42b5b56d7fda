/** The requests that last as long as a run takes: an ask and a watch. Both go on through a restart of the daemon. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import { AskTimeout } from "../errors.js";
import { History, type StreamDelta, type WatchResponse } from "../gen/chidori_proto/v1/history_pb.js";
import { type AskRequestSchema, type AskResponse, Runs } from "../gen/chidori_proto/v1/runs_pb.js";
import { type Connection, Outage } from "../hosting/connection.js";
import { callEvent, type DeltaEvent, ENDED, type RunEvent, runInfo } from "./runs.js";

type AskRequest = MessageInitShape<typeof AskRequestSchema> & { key: string };

/** The daemon keeps an ask's time, since it can say why there is no reply. It gets this much longer to say so. */
const TIMEOUT_GRACE_MS = 10_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** A watch whose reader is this many events behind stops, and rejoins once they have been read. */
const MOST_UNREAD_EVENTS = 10_000;

/** Sends an ask until it has its reply. */
export async function awaitReply(
  connection: Connection,
  request: AskRequest,
  timeoutMs: number | undefined,
  signal: AbortSignal | undefined,
): Promise<Uint8Array> {
  const outage = new Outage(connection);
  const deadline = performance.now() + (timeoutMs ?? Number.POSITIVE_INFINITY);
  for (;;) {
    signal?.throwIfAborted();
    const leftMs = Math.max(1, Math.ceil(deadline - performance.now()));
    const answers: AskResponse[] = [];
    const rpc = connection.channel.open(Runs.method.ask, (answer) => answers.push(answer));
    rpc.write({ ...request, timeoutMs: timeoutMs === undefined ? 0n : BigInt(leftMs) } as AskRequest);
    rpc.end();
    const timer = setTimeout(rpc.cancel, Math.min(leftMs + TIMEOUT_GRACE_MS, LONGEST_TIMER_MS));
    signal?.addEventListener("abort", rpc.cancel);
    const error = await rpc.ended;
    clearTimeout(timer);
    signal?.removeEventListener("abort", rpc.cancel);
    if (answers[0]) return answers[0].reply;
    signal?.throwIfAborted();
    if (error instanceof AskTimeout) throw Object.assign(error, { key: request.key });
    await outage.waitOut(error);
    if (performance.now() > deadline) {
      const silent = `the daemon did not answer in time; ask run ${request.runId} again with the same key`;
      throw Object.assign(new AskTimeout(silent), { key: request.key });
    }
  }
}

export async function* watch(
  connection: Connection,
  runId: string,
  since: number,
  functions: string[],
  signal: AbortSignal | undefined,
): AsyncGenerator<RunEvent, void> {
  const [outage, events] = [new Outage(connection), new Events(since)];
  for (;;) {
    signal?.throwIfAborted();
    const unread: RunEvent[] = [];
    let [hasEnded, isBehind, wake] = [false, false, () => {}];
    const rpc = connection.channel.open(History.method.watch, (response) => {
      if (isBehind) return;
      outage.end();
      for (const event of events.of(response)) unread.push(event);
      isBehind = unread.length >= MOST_UNREAD_EVENTS;
      if (isBehind) rpc.cancel();
      wake();
    });
    rpc.write({ runId, fromPosition: BigInt(events.position), functions, allDeltas: true });
    rpc.end();
    void rpc.ended.then(() => {
      hasEnded = true;
      wake();
    });
    signal?.addEventListener("abort", rpc.cancel);
    try {
      while (unread.length || !hasEnded) {
        if (unread.length) yield* unread.splice(0);
        else await new Promise<void>((resolve) => (wake = resolve));
        signal?.throwIfAborted();
      }
    } finally {
      signal?.removeEventListener("abort", rpc.cancel);
      if (!hasEnded) rpc.cancel();
    }
    if (!isBehind) {
      const error = await rpc.ended;
      if (!error) return;
      await outage.waitOut(error);
    }
    yield* events.resets();
  }
}

/** Puts the parts of a watch's messages in the order in which they happened, and knows where to rejoin. */
class Events {
  /** These calls have given deltas, and have not ended. */
  #streaming = new Set<number>();
  #lastStatus = "";

  constructor(public position: number) {}

  of(response: WatchResponse): RunEvent[] {
    const events = [...this.#inOrder(response)];
    this.position = Number(response.nextPosition) || this.position;
    // Only the last event completes the message, so a watch from any other must read it again.
    const last = events.at(-1);
    if (last) last.position = this.position;
    return events;
  }

  /** Takes back the unfinished streams, since a new watch gets each of them from its start. */
  resets(): RunEvent[] {
    const seqs = [...this.#streaming];
    this.#streaming.clear();
    return seqs.map((seq) => ({ kind: "reset", seq, text: "", position: this.position }));
  }

  *#inOrder({ deltas, records, run }: WatchResponse): Generator<RunEvent> {
    const bySeq = new Map<bigint, StreamDelta[]>(deltas.map((each) => [each.seq, []]));
    for (const each of deltas) bySeq.get(each.seq)?.push(each);
    for (const record of records) {
      if (ENDED.includes(record.state)) {
        for (const each of bySeq.get(record.seq) ?? []) yield this.#delta(each);
        bySeq.delete(record.seq);
        this.#streaming.delete(Number(record.seq));
      }
      yield callEvent(record, this.position);
    }
    for (const each of [...bySeq.values()].flat()) yield this.#delta(each);
    if (!run) return;
    const info = runInfo(run);
    const status = JSON.stringify([info.status, info.reason, info.waits.map((wait) => ({ ...wait, args: null }))]);
    if (status !== this.#lastStatus) yield { kind: "status", run: info, position: this.position };
    this.#lastStatus = status;
  }

  #delta({ seq, delta }: StreamDelta): DeltaEvent {
    this.#streaming.add(Number(seq));
    const kind = delta?.kind as DeltaEvent["kind"];
    return { kind, seq: Number(seq), text: delta?.text ?? "", position: this.position };
  }
}
