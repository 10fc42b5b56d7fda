/** RPCs to a daemon, and the heartbeats that keep leases alive. A worker thread, `channel-thread.ts`, does the I/O. */

import { readFileSync } from "node:fs";
import { Worker } from "node:worker_threads";
import {
  create,
  type DescMessage,
  type DescMethod,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { ChidoriError, DaemonUnavailable, fromReason, InvalidCall, messageOf } from "../errors.js";
import { ReasonSchema } from "../gen/chidori_proto/v1/common_pb.js";
import {
  HeartbeatRequestSchema,
  HeartbeatResponseSchema,
  HelloRequestSchema,
} from "../gen/chidori_proto/v1/host_call_pb.js";
import { VERSION } from "../gen/release.js";

/** What the thread is started with. */
export type ThreadSetup = { targets: Target[]; caCertificates?: string };
/** One daemon's address. */
export type Target = { address: string; tls: boolean };
type Status = { code: number; details: string; reason: string };
/** A request to the thread: to act on an RPC, or to start or stop renewing a lease. */
export type ToThread =
  | { kind: "open"; id: number; path: string; token: string }
  | { kind: "write"; id: number; data: Uint8Array }
  | { kind: "end" | "cancel"; id: number }
  | { kind: "keep"; token: string; ttlMs: number; request: Uint8Array }
  | { kind: "drop"; token: string };
/** A report from the thread: an RPC's message or final status, or the response to a heartbeat. */
export type FromThread =
  | { kind: "data"; id: number; data: Uint8Array }
  | ({ kind: "status"; id: number } & Status)
  | { kind: "beat"; tokens: string[]; sentAt: number; response: Uint8Array };

/** A gRPC method with its request and response types. */
export type Method<I extends DescMessage, O extends DescMessage> = DescMethod & { input: I; output: O };

/** An RPC in progress. */
export interface Rpc<I extends DescMessage> {
  write(message: MessageInitShape<I>): void;
  end(): void;
  cancel(): void;
  /** Resolves when the RPC has ended, with its error if it failed. It never rejects. */
  ended: Promise<ChidoriError | undefined>;
}

const [OK, CANCELLED, RESOURCE_EXHAUSTED, UNIMPLEMENTED] = [0, 1, 8, 12];

/** Reads a monotonic clock that all threads share. */
export const monotonicMs = (): number => Number(process.hrtime.bigint()) / 1e6;

/**
 * A gRPC channel to one daemon, or to the active one of several whose addresses are separated by commas. It uses TLS,
 * except to a Unix socket or a loopback address.
 */
export class Channel {
  isClosed = false;
  /** Whether a daemon has ever answered, which shows that the address is right. */
  hasAnswered = false;
  /** Whether the daemon is on this host. */
  readonly isLocal: boolean;
  /** Called if the daemon is too old for this SDK. The RPCs that were started fail with the same error. */
  onRefusal?: (error: ChidoriError) => void;
  #isAccepted = false;
  /** While a greeting is unanswered, this keeps what each RPC has to send. */
  #waiting?: Map<number, ToThread[]>;
  #thread: Worker;
  #rpcs = new Map<number, { data(data: Uint8Array): void; end(status: Status): void }>();
  #leases = new Map<string, { renewedAt: number; ttlMs: number }>();
  #holders = new Set<unknown>();
  #lastId = 0;

  constructor(
    readonly address: string,
    public token: string,
  ) {
    const targets = address.split(",").map((each) => ({
      address: each.replace(/^tls:\/\//, ""),
      tls: !/^(unix:|(localhost|127(\.\d+){3}|\[::1\]):\d+$)/.test(each),
    }));
    this.isLocal = !targets.some((each) => each.tls);
    const workerData: ThreadSetup = { targets, caCertificates: caCertificates(!this.isLocal) };
    const file = new URL("./channel-thread.js", import.meta.url);
    this.#thread = new Worker(file, { workerData, execArgv: [] });
    this.#thread.on("message", (message: FromThread) => this.#receive(message));
    this.#thread.unref();
  }

  /** Adds or removes a reason to keep the process alive. Without any, the channel lets the process exit. */
  hold(holder: unknown, isHeld: boolean): void {
    if (isHeld) this.#holders.add(holder);
    else this.#holders.delete(holder);
    if (this.#holders.size) this.#thread.ref();
    else this.#thread.unref();
  }

  /** Starts an RPC. A `background` RPC does not keep the process alive. */
  open<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    onMessage: (message: MessageShape<O>) => void,
    { background = false } = {},
  ): Rpc<I> {
    const id = ++this.#lastId;
    const [input, output]: [I, O] = [method.input, method.output];
    this.hold(id, !background);
    if (!this.#isAccepted) (this.#waiting ?? this.#greet()).set(id, []);
    this.#post({ kind: "open", id, path: `/${method.parent.typeName}/${method.name}`, token: this.token });
    const ended = new Promise<Status>((end) => {
      this.#rpcs.set(id, { data: (data) => onMessage(fromBinary(output, data)), end });
      if (this.isClosed) end({ code: CANCELLED, details: "", reason: "" });
    });
    return {
      write: (message) => this.#post({ kind: "write", id, data: toBinary(input, create(input, message)) }),
      end: () => this.#post({ kind: "end", id }),
      cancel: () => {
        if (this.#waiting?.delete(id)) this.#rpcs.get(id)?.end({ code: CANCELLED, details: "", reason: "" });
        else this.#post({ kind: "cancel", id });
      },
      ended: ended.then((status) => {
        this.#rpcs.delete(id);
        this.hold(id, false);
        return status.code === OK ? undefined : this.#errorOf(status);
      }),
    };
  }

  /** Starts sending heartbeats for a lease. */
  keepLease(token: string, ttlMs: number, renewedAt: number): void {
    this.#leases.set(token, { renewedAt, ttlMs });
    const request = toBinary(HeartbeatRequestSchema, create(HeartbeatRequestSchema, { tokens: [token] }));
    this.#post({ kind: "keep", token, ttlMs, request });
  }

  dropLease(token: string): void {
    if (this.#leases.delete(token)) this.#post({ kind: "drop", token });
  }

  /** Returns false if no heartbeat has confirmed the lease within its time to live. */
  leaseIsFresh(token: string): boolean {
    const lease = this.#leases.get(token);
    return !lease || monotonicMs() < lease.renewedAt + lease.ttlMs;
  }

  async close(): Promise<void> {
    this.isClosed = true;
    for (const rpc of this.#rpcs.values()) rpc.end({ code: CANCELLED, details: "", reason: "" });
    this.hold(this, true);
    await this.#thread.terminate();
  }

  /** Asks whether the daemon can serve this release. The RPCs that wait meanwhile go on, or fail as this one does. */
  #greet(): Map<number, ToThread[]> {
    const [id, waiting] = [++this.#lastId, new Map<number, ToThread[]>()];
    const end = (status: Status) => {
      this.#rpcs.delete(id);
      this.#waiting = undefined;
      this.#isAccepted = status.code === OK;
      if (status.reason || status.code === UNIMPLEMENTED) this.onRefusal?.(this.#errorOf(status));
      for (const [other, messages] of waiting) {
        if (this.#isAccepted) for (const message of messages) this.#post(message);
        else this.#rpcs.get(other)?.end(status);
      }
    };
    this.#rpcs.set(id, { data: () => {}, end });
    const data = toBinary(HelloRequestSchema, create(HelloRequestSchema, { release: VERSION }));
    this.#post({ kind: "open", id, path: "/chidori.v1.HostCall/Hello", token: "" });
    this.#post({ kind: "write", id, data });
    this.#post({ kind: "end", id });
    this.#waiting = waiting;
    return waiting;
  }

  #post(message: ToThread): void {
    const kept = "id" in message && this.#waiting?.get(message.id);
    if (kept) kept.push(message);
    else this.#thread.postMessage(message);
  }

  #receive(message: FromThread): void {
    this.hasAnswered ||= message.kind !== "status";
    if (message.kind === "data") this.#rpcs.get(message.id)?.data(message.data);
    else if (message.kind === "status") this.#rpcs.get(message.id)?.end(message);
    else {
      const lost = new Set(fromBinary(HeartbeatResponseSchema, message.response).lost);
      for (const token of message.tokens) {
        const lease = this.#leases.get(token);
        if (lease && !lost.has(token)) lease.renewedAt = Math.max(lease.renewedAt, message.sentAt);
      }
    }
  }

  #errorOf({ code, details, reason }: Status): ChidoriError {
    const known = ReasonSchema.values.find((each) => each.name === reason);
    if (known) return fromReason(known.number, details);
    if (code === UNIMPLEMENTED) {
      // A daemon of release 0.1.0 answers the greeting so.
      return new ChidoriError(
        `the daemon at ${this.address} is too old for this client, of release ${VERSION}; ` +
          "upgrade chidorid, then restart it: chidorictl daemon restart",
      );
    }
    if (code === RESOURCE_EXHAUSTED) {
      return new InvalidCall(`the request is over the daemon's limit (limits.value_bytes): ${details}`);
    }
    if (this.isClosed) return new DaemonUnavailable("the client has been closed");
    return new DaemonUnavailable(`no answer from the daemon at ${this.address}; see \`chidorictl daemon status\``);
  }
}

function caCertificates(tls: boolean): string | undefined {
  const path = process.env.CHIDORI_CA;
  try {
    return tls && path ? readFileSync(path, "utf8") : undefined;
  } catch (error) {
    throw new DaemonUnavailable(`cannot read CHIDORI_CA: ${messageOf(error)}`);
  }
}
