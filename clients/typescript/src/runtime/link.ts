/** The one stream to the daemon that carries all of a client's runs. */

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
const CLOSE_WAIT_MS = 2000;

/** A message with the handle of its run. */
type Addressed = { handle: bigint; body: Outgoing };

/** One run on the stream. */
interface Entry {
  /** The number that names the run in this stream's messages. */
  handle: bigint;
  session: Session;
  /** When the run was last opened on a stream. Its lease counts from then. */
  openedAt: number;
  /** Resolves when the run is no longer on the stream. */
  ended: Deferred<void>;
}

/**
 * Routes messages between sessions and the stream. When the stream breaks, it opens another, and each session sends
 * again what the daemon may have missed. It gives up after a minute without a daemon.
 */
export class Link {
  #entries = new Map<bigint, Entry>();
  #lastHandle = 0n;
  #stream?: Rpc<typeof SessionRequestSchema>;
  /** What the sessions have sent in this turn of the event loop. */
  #pending: Addressed[] = [];
  #isConnecting = false;
  #lostAt?: number;

  constructor(
    private readonly daemon: Daemon,
    private readonly channel: Channel,
  ) {}

  /** Creates the session of the run that `token` is a lease on. */
  open(token: string, sites: Sites, isScript = false): Session {
    const handle = ++this.#lastHandle;
    const session: Session = new Session(token, sites, {
      send: (messages) => this.#send(handle, messages),
      leaseIsFresh: () => this.channel.leaseIsFresh(token),
      keepProcessAlive: (keep) => this.channel.hold(session, keep),
    });
    session.isScript = isScript;
    const entry = { handle, session, openedAt: 0, ended: new Deferred<void>() };
    this.#entries.set(handle, entry);
    this.channel.hold(session, true);
    if (this.#stream) this.#sendOpening(entry);
    if (!this.#isConnecting) void outsideRuns(() => this.#stayConnected());
    return session;
  }

  /** Gives up the session's lease, if it still has one, and waits briefly for the daemon to confirm that. */
  async release(session: Session): Promise<void> {
    session.release();
    for (const entry of this.#entries.values()) {
      if (entry.session !== session) continue;
      if (this.#stream) await waitBriefly(entry.ended.promise);
      this.#drop(entry);
    }
  }

  /** Ends the stream, and waits waitBriefly until the daemon has read all of it. */
  async endStream(): Promise<void> {
    this.#flush();
    const stream = this.#stream;
    this.#stream = undefined;
    stream?.end();
    this.channel.hold(this, true);
    await waitBriefly(stream?.ended);
    this.channel.hold(this, false);
  }

  async close(): Promise<void> {
    await Promise.all([...this.#entries.values()].map((entry) => this.release(entry.session)));
    await this.endStream();
  }

  /** Queues messages until the next turn, so that all runs share a frame. The daemon's cost is per frame. */
  #send(handle: bigint, bodies: Outgoing[]): void {
    if (!this.#stream) return;
    if (!this.#pending.length) outsideRuns(() => setImmediate(() => this.#flush()));
    for (const body of bodies) this.#pending.push({ handle, body });
  }

  #flush(): void {
    const pending = this.#pending.splice(0);
    let messages: Addressed[] = [];
    let size = 0;
    for (const [index, message] of pending.entries()) {
      const bytes = sizeOf(message.body);
      if (bytes > FRAME_BYTES) {
        // Announce a large frame first. The daemon then reads it only once it has the memory for it.
        this.#stream?.write({ messages, nextFrameBytes: BigInt(bytes) });
        messages = [];
      }
      messages.push(message);
      size += bytes;
      if (size < FRAME_BYTES && index < pending.length - 1) continue;
      this.#stream?.write({ messages });
      [messages, size] = [[], 0];
    }
  }

  #sendOpening(entry: Entry): void {
    if (entry.session.stopReason) return;
    entry.openedAt = monotonicMs();
    this.#send(entry.handle, entry.session.openingMessages());
    this.#flush(); // A script may block the thread at once, and its run should be open meanwhile.
  }

  async #stayConnected(): Promise<void> {
    this.#isConnecting = true;
    this.#lostAt = undefined;
    while (this.#entries.size && !this.channel.isClosed) {
      const stream = this.channel.open(HostCall.method.session, (frame) => this.#receive(frame.messages), {
        background: true,
      });
      this.#stream = stream;
      for (const entry of this.#entries.values()) this.#sendOpening(entry);
      await stream.ended;
      this.#stream = undefined;
      this.#pending = [];
      this.#lostAt ??= monotonicMs();
      if (monotonicMs() - this.#lostAt > GIVE_UP_S * 1000) this.#giveUp();
      await delay(RETRY_MS, undefined, { ref: false });
      if (this.#entries.size) await this.daemon.restartIfCrashed();
    }
    this.#isConnecting = false;
  }

  #receive(messages: DaemonMessage[]): void {
    this.#lostAt = undefined;
    for (const { handle, body } of messages) {
      const entry = this.#entries.get(handle);
      if (!entry) continue;
      if (body.case === "opened" && body.value.leaseTtlMs) {
        this.channel.keepLease(entry.session.token, body.value.leaseTtlMs, entry.openedAt);
      }
      if (body.case === "closed") this.#drop(entry);
      if (!entry.session.stopReason) entry.session.receive(body);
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
      // Only this process knows whether a started tool took effect, so it waits for the daemon however long it takes.
      if (entry.session.hasStartedTool) continue;
      this.#drop(entry);
      const message = `no daemon at ${this.channel.address} for ${GIVE_UP_S} s; the run goes on once it is resumed`;
      entry.session.stop(new DaemonUnavailable(message));
    }
  }
}

function waitBriefly(waiting: Promise<unknown> | undefined): Promise<unknown> {
  return Promise.race([waiting, delay(CLOSE_WAIT_MS, undefined, { ref: false })]);
}

/**
 * Estimates a message's size in bytes. A failure or a child's source is hard to measure, and counts as a full frame.
 */
function sizeOf(body: Outgoing): number {
  if (body.case === "call") return Math.max(body.value.sources ? FRAME_BYTES : 0, 100 + (body.value.args?.length ?? 0));
  if (body.case === "completion") return body.value.failure ? FRAME_BYTES : 20 + (body.value.result?.length ?? 0);
  if (body.case === "finish") return 20 + (body.value.output?.length ?? 0);
  return 20;
}
