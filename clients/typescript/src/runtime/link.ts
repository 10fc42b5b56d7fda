/** One stream to the daemon for all of a client's runs, opened again whenever it breaks. */

import { setTimeout as delay } from "node:timers/promises";
import type { Sites } from "../codec/sites.js";
import { Deferred } from "../deferred.js";
import { DaemonUnavailable } from "../errors.js";
import { type DaemonMessage, HostCall, type SessionRequestSchema } from "../gen/chidori_proto/v1/host_call_pb.js";
import { type Channel, monotonicMs, type Rpc } from "../net/channel.js";
import type { Daemon } from "../net/daemon.js";
import { outsideRuns } from "./activity.js";
import type { Outgoing } from "./messages.js";
import { Session } from "./session.js";

const FRAME_BYTES = 2 ** 20; // A frame is closed once it is this full, and a larger message has a frame of its own.
const RETRY_MS = 50;
const GIVE_UP_S = 60;
const GOODBYE_MS = 2000;

interface Entry {
  handle: bigint;
  session: Session;
  greetedAt: number;
  /** The daemon has closed the handle. */
  ended: Deferred<void>;
}

export class Link {
  #entries = new Map<bigint, Entry>();
  #lastHandle = 0n;
  #stream?: Rpc<typeof SessionRequestSchema>;
  #isConnecting = false;
  #lostAt?: number;

  constructor(
    private readonly daemon: Daemon,
    private readonly channel: Channel,
  ) {}

  open(token: string, sites: Sites, isScript = false): Session {
    const handle = ++this.#lastHandle;
    const session: Session = new Session(token, sites, {
      send: (messages) => this.#send(handle, messages),
      leaseIsFresh: () => this.channel.leaseIsFresh(token),
      keepProcessAlive: (keep) => this.channel.hold(session, keep),
    });
    session.isScript = isScript;
    const entry = { handle, session, greetedAt: 0, ended: new Deferred<void>() };
    this.#entries.set(handle, entry);
    this.channel.hold(session, true);
    if (this.#stream) this.#greet(entry);
    if (!this.#isConnecting) void outsideRuns(() => this.#stayConnected());
    return session;
  }

  /** Give up the session's lease, if it still has one, and wait briefly for the daemon to agree. */
  async leave(session: Session): Promise<void> {
    session.release();
    for (const entry of this.#entries.values()) {
      if (entry.session !== session) continue;
      if (this.#stream) await briefly(entry.ended.promise);
      this.#drop(entry);
    }
  }

  /** Ends the stream, and waits briefly until the daemon has read all of it. */
  async hangUp(): Promise<void> {
    const stream = this.#stream;
    this.#stream = undefined;
    stream?.end();
    this.channel.hold(this, true);
    await briefly(stream?.ended);
    this.channel.hold(this, false);
  }

  async close(): Promise<void> {
    await Promise.all([...this.#entries.values()].map((entry) => this.leave(entry.session)));
    await this.hangUp();
  }

  #send(handle: bigint, bodies: Outgoing[]): void {
    let messages: { handle: bigint; body: Outgoing }[] = [];
    let size = 0;
    for (const [index, body] of bodies.entries()) {
      const bytes = sizeOf(body);
      if (bytes > FRAME_BYTES) {
        // The daemon reads a frame that is announced only once it has the memory for it.
        this.#stream?.write({ messages, nextFrameBytes: BigInt(bytes) });
        messages = [];
      }
      messages.push({ handle, body });
      size += bytes;
      if (size < FRAME_BYTES && index < bodies.length - 1) continue;
      this.#stream?.write({ messages });
      [messages, size] = [[], 0];
    }
  }

  #greet(entry: Entry): void {
    if (entry.session.whyStopped) return;
    entry.greetedAt = monotonicMs();
    this.#send(entry.handle, entry.session.greeting());
  }

  async #stayConnected(): Promise<void> {
    this.#isConnecting = true;
    this.#lostAt = undefined;
    while (this.#entries.size && !this.channel.isClosed) {
      const stream = this.channel.open(HostCall.method.session, (frame) => this.#receive(frame.messages), {
        background: true,
      });
      this.#stream = stream;
      for (const entry of this.#entries.values()) this.#greet(entry);
      await stream.ended;
      this.#stream = undefined;
      this.#lostAt ??= monotonicMs();
      if (monotonicMs() - this.#lostAt > GIVE_UP_S * 1000) this.#giveUp();
      await delay(RETRY_MS, undefined, { ref: false });
      if (this.#entries.size) await this.daemon.revive();
    }
    this.#isConnecting = false;
  }

  #receive(messages: DaemonMessage[]): void {
    this.#lostAt = undefined;
    for (const { handle, body } of messages) {
      const entry = this.#entries.get(handle);
      if (!entry) continue;
      if (body.case === "opened" && body.value.leaseTtlMs) {
        this.channel.keepLease(entry.session.token, body.value.leaseTtlMs, entry.greetedAt);
      }
      if (body.case === "closed") this.#drop(entry);
      if (!entry.session.whyStopped) entry.session.receive(body);
    }
  }

  #drop(entry: Entry): void {
    this.#entries.delete(entry.handle);
    this.channel.dropLease(entry.session.token);
    this.channel.hold(entry.session, false);
    entry.ended.resolve();
  }

  #giveUp(): void {
    for (const entry of this.#entries.values()) {
      // Only this process knows what became of a tool, so it waits for as long as it takes.
      if (entry.session.hasToolAtStake) continue;
      this.#drop(entry);
      const message = `no daemon at ${this.channel.address} for ${GIVE_UP_S} s; the run goes on once it is resumed`;
      entry.session.stop(new DaemonUnavailable(message));
    }
  }
}

function briefly(waiting: Promise<unknown> | undefined): Promise<unknown> {
  return Promise.race([waiting, delay(GOODBYE_MS, undefined, { ref: false })]);
}

/** Roughly. */
function sizeOf(body: Outgoing): number {
  if (body.case === "call") return Math.max(body.value.sources ? FRAME_BYTES : 0, 100 + (body.value.args?.length ?? 0));
  if (body.case === "completion") return body.value.failure ? FRAME_BYTES : 20 + (body.value.result?.length ?? 0);
  if (body.case === "finish") return 20 + (body.value.output?.length ?? 0);
  return 20;
}
