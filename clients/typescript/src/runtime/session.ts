/**
 * The session of one run, which is the core of the SDK.
 *
 * Replay must repeat a concurrent agent's races. So the session hands the agent one outcome for each turn of the event
 * loop, in the daemon's order, and tells the daemon whenever the agent has nothing left to run.
 */

import { setTimeout as delay } from "node:timers/promises";
import { create } from "@bufbuild/protobuf";
import { toFailure } from "../codec/failures.js";
import type { Sites } from "../codec/sites.js";
import { DEFAULT_LIMITS } from "../codec/values.js";
import { Deferred } from "../deferred.js";
import { fromClosed, InvalidCall, LeaseLost, Parked, RunStopped } from "../errors.js";
import * as pb from "../gen/chidori_proto/v1/host_call_pb.js";
import { Activity, outsideRuns } from "./activity.js";
import type { Call, Finish, Outgoing } from "./messages.js";
import { PrefetchBatch } from "./prefetch.js";
import { type CallFunction, OpenCall, Scope } from "./scope.js";
import { unlessStuck } from "./stuck.js";

/** A message from the daemon, or the session's own notice that a call's deltas will start again. */
type Incoming = pb.DaemonMessage["body"] | { case: "reset"; value: OpenCall };

/** How long a run must be without messages before it is checked for idleness. */
const QUIET_MS = 15;
const RECHECK_MS = 250;
/** How many `log` and `mark` calls are kept, to be sent again after a reconnect. */
const UNCONFIRMED_NOTES = 1000;

/** What a session needs from the link that carries it. */
export interface Transport {
  /** Sends messages, or drops them if the stream is down. `Session.openingMessages` repeats all that matter. */
  send(messages: Outgoing[]): void;
  /** Returns false if the lease may have expired unnoticed, as after the process was frozen. */
  leaseIsFresh(): boolean;
  keepProcessAlive(keep: boolean): void;
}

/**
 * Keeps one run's open calls, runs the functions of its steps and tools, and hands it each outcome exactly once, across
 * any number of reconnects.
 */
export class Session {
  readonly root: Scope = new Scope(0n, "");
  readonly opened = new Deferred<void>();
  /** Resolves with the daemon's closing message, or with the error that cut the run off from the daemon. */
  readonly closed = new Deferred<pb.Closed | RunStopped>();
  activity = new Activity();
  limits = DEFAULT_LIMITS;
  /** The run's id, input and seed, once the daemon has opened the session. */
  openResponse?: pb.OpenResponse;
  stopReason?: RunStopped;
  /** The agent's output or failure, once that has been sent. */
  finishMessage?: Outgoing;
  /** Whether the agent is a plain script, which has no `main` and ends with its process. */
  isScript = false;
  /** Whether the daemon has launched this process for the run. */
  isLaunched = false;
  /** Called before the agent learns that the run has stopped. */
  onStop?: (why: RunStopped) => void;
  /** Called before the agent is handed an outcome. */
  onOutcome?: (outcome: pb.Outcome) => void;

  #calls = new Map<bigint, OpenCall>();
  #lastNumber = 0n;
  /** The `log` and `mark` calls that the daemon may not have yet. An outcome of a later call confirms them. */
  #notes: OpenCall["message"][] = [];
  #outbox: Outgoing[] = [];
  #inbox: Incoming[] = [];
  /** The numbers of the calls of `patched` that may still be open. */
  #openPatches: bigint[] = [];
  /** How many messages have arrived on the present stream. */
  #received = 0n;
  #receivedSeqs: number[] = [];
  #prefetched = new PrefetchBatch();
  /** Whether the latest outcome was a prefetched one, so that the daemon may not know how far the agent has come. */
  #isAheadOfDaemon = false;
  /** The daemon sets this while the run is paused. */
  #mustAskFirst = false;
  /** The scopes that may still be replaying. While there are any, the daemon must be told when the agent blocks. */
  #replaying = new Set([this.root]);
  /** What the last `blocked` message said. */
  #reported?: { received: bigint; number: bigint; idle: boolean };
  #isTurnScheduled = false;
  #idleTimer?: NodeJS.Timeout;
  #noCallIsOpen?: Deferred<void>;

  constructor(
    readonly token: string,
    readonly sites: Sites,
    private readonly transport: Transport,
  ) {}

  // Called on behalf of the agent.

  /** Makes a call. For a step or tool, `fn` runs only if the call has no recorded outcome. */
  issue(scope: Scope, message: Call, fn?: CallFunction): OpenCall {
    if (this.stopReason) throw this.stopReason;
    if (scope.ended) {
      const what = scope.number ? "the step or tool that it belongs to" : "the agent";
      throw new InvalidCall(`a call was made after ${what} had ended; await it before returning`);
    }
    if (this.#calls.size >= this.limits.openCalls) {
      const limit = this.limits.openCalls.toLocaleString("en-US");
      throw new InvalidCall(`the run has ${limit} open calls, the limit (limits.open_calls); make them in batches`);
    }
    const mayTake = !this.#calls.size && scope === this.root && !message.needsDeltas;
    const entry = mayTake ? this.#prefetched.take(message) : undefined;
    const call = new OpenCall(scope, this.#numbered(scope, message));
    this.#calls.set(call.message.number, call);
    scope.calls.add(call);
    if (message.function === "patched") this.#openPatches.push(call.message.number);
    if (fn) {
      call.inner = new Scope(call.message.number, `${scope.seed}/${++scope.innerScopeCount}`);
      call.fn = fn;
    }
    if (entry) {
      this.#answerFromBatch(call, entry);
    } else {
      this.#prefetched.invalidate(call.message.number);
      this.#send({ case: "call", value: call.message });
    }
    return call;
  }

  /** The outcome waits its turn like any other, so the agent's code runs in the same order as without prefetch. */
  #answerFromBatch({ message: { number } }: OpenCall, { seq, result, atMs }: pb.Recorded): void {
    const outcome = create(pb.OutcomeSchema, { number, seq, result, atMs });
    this.#onOutcomeReceived(outcome);
    this.#isAheadOfDaemon = true;
    this.#inbox.push({ case: "outcome", value: outcome });
    this.#scheduleTurn();
  }

  /** The function of a call that the agent still waits for, other than a timer. */
  get awaitedFunction(): string | undefined {
    const functions = [...this.#calls.values()].filter((call) => !call.cancelled).map((call) => call.message.function);
    return functions.find((name) => name !== "sleep" && name !== "timeout");
  }

  /** Makes a call that gets no outcome: a `log` or a `mark`. */
  note(scope: Scope, message: Call): void {
    if (scope.ended || this.stopReason) return;
    const value = this.#numbered(scope, message);
    if (this.#notes.push(value) > UNCONFIRMED_NOTES) this.#notes.shift();
    this.#send({ case: "call", value });
  }

  cancel(call: OpenCall): void {
    if (!call.scope.calls.has(call) || call.cancelled || call.scope.ended) return;
    call.cancelled = true;
    this.#sendFollowUp(call, { case: "cancel", value: { number: call.message.number } });
    this.#stopFunction(call);
  }

  /** Sends the agent's outcome, once its running tools have ended. The daemon cancels whatever else is open. */
  async finish(finish: Finish): Promise<void> {
    this.root.ended = true;
    // Stopping a tool halfway would leave it unknown whether its side effect happened.
    for (let tools = this.#runningTools(); tools.length; tools = this.#runningTools()) {
      await Promise.all(tools.map((call) => call.running));
    }
    this.finishMessage = { case: "finish", value: finish };
    this.#send(this.finishMessage);
  }

  /** Resolves once the agent has had the outcome of every call, and has made no further one. */
  untilNoCallIsOpen(): Promise<void> {
    this.#noCallIsOpen = new Deferred<void>();
    this.#scheduleTurn();
    return this.#noCallIsOpen.promise;
  }

  /** Gives up the lease, and leaves the run unfinished. */
  release(): void {
    if (this.stopReason) return;
    this.#enqueue({ case: "release", value: {} });
    this.#flush();
    this.stop(new LeaseLost(`this process has let go of run ${this.openResponse?.runId ?? ""}`));
  }

  /** Whether neither the daemon nor any local work of the run could wake the agent. */
  get seemsStuck(): boolean {
    return !this.#awaitsDaemon() && this.activity.isIdle();
  }

  #awaitsDaemon(): boolean {
    if (this.finishMessage || !(this.openResponse || this.isScript)) return true;
    for (const call of this.#calls.values()) if (!call.running || call.inner?.ended) return true;
    return false;
  }

  // Called by the link, and by a worker.

  /** Whether a tool has started and its outcome has not been handed over. Leaving now could put it in doubt. */
  get hasStartedTool(): boolean {
    return [...this.#calls.values()].some((call) => call.isTool && call.running && !call.cancelled);
  }

  get hasOpenTool(): boolean {
    return [...this.#calls.values()].some((call) => call.isTool);
  }

  /** Whether the daemon may have yet to read some messages that get no answer. */
  get hasUnconfirmedMessages(): boolean {
    return this.#notes.length > 0 || this.#isAheadOfDaemon;
  }

  /** Returns the messages that open the run on a new stream, which repeat everything that the daemon may not have. */
  openingMessages(): Outgoing[] {
    this.#received = 0n;
    this.#reported = undefined;
    this.#outbox = [];
    this.#inbox = this.#inbox.filter((each) => ["outcome", "delta", "reset"].includes(each.case ?? ""));
    this.#replaying.add(this.root);
    const unanswered = [...this.#calls.values()].filter((call) => !call.answered);
    for (const call of unanswered) {
      if (call.running && call.inner && !call.inner.ended) this.#replaying.add(call.inner);
      if (call.hasDeltas) this.#inbox.push({ case: "reset", value: call }); // The daemon starts each stream again.
      call.hasDeltas = false;
    }
    this.#prefetched = new PrefetchBatch(unanswered.at(-1)?.message.number);
    const received = ranges(this.#receivedSeqs); // These also say which prefetched outcomes have been taken.
    const calls = [...unanswered.map((call) => call.message), ...this.#notes];
    return [
      { case: "open", value: { token: this.token, received, script: this.isScript, readAhead: true } },
      ...calls.sort((a, b) => Number(a.number - b.number)).map((value): Outgoing => ({ case: "call", value })),
      ...unanswered.reverse().flatMap((call) => call.followUps), // children before parents
      ...(this.finishMessage ? [this.finishMessage] : []),
    ];
  }

  receive(message: pb.DaemonMessage["body"]): void {
    this.#received++;
    if (message.case === "closed") {
      this.stop(message.value);
      return;
    }
    if (message.case === "stretch") {
      this.#prefetched.fill(message.value);
      return; // An outcome always follows a prefetch batch.
    }
    if (message.case === "outcome") this.#onOutcomeReceived(message.value);
    if (message.case === "delta") {
      const call = this.#calls.get(message.value.number);
      if (call) call.hasDeltas = true;
    }
    this.#inbox.push(message);
    this.#scheduleTurn();
  }

  /** Ends the session. Unless the run is parked, open calls throw. Every later one throws too. */
  stop(cause: pb.Closed | RunStopped): void {
    if (this.stopReason) return;
    const why = cause instanceof RunStopped ? cause : fromClosed(cause);
    this.stopReason = why;
    clearTimeout(this.#idleTimer);
    this.onStop?.(why);
    this.closed.resolve(cause);
    // The run goes on in another process. Its promises are left pending, so that no `catch` or `finally` block runs.
    if (why instanceof Parked) return;
    for (const call of this.#calls.values()) {
      // Once the agent has finished, no code would catch the error of a call that it left open, such as a race's loser.
      if (!this.finishMessage) call.outcome.reject(why);
      call.inner?.controller.abort(why);
    }
    this.root.controller.abort(why);
  }

  // Handing messages to the agent.

  /**
   * Hands over one message in the next turn of the event loop. Every promise callback that a message sets off therefore
   * runs before the next message is handed over, live and on replay alike.
   */
  #scheduleTurn(): void {
    if (this.#isTurnScheduled) return;
    this.#isTurnScheduled = true;
    outsideRuns(() =>
      setImmediate(() => {
        this.#isTurnScheduled = false;
        if (this.stopReason) return;
        const message = this.#openPatches.length ? this.#takePatchFirst() : this.#inbox.shift();
        if (message) {
          this.#handOver(message);
          this.#scheduleTurn();
        } else if (this.#inbox.length) {
          this.#flush();
        } else {
          this.#onBlocked();
        }
      }),
    );
  }

  /**
   * Takes the answer to `patched` out of the inbox, or nothing if that answer has yet to come. Code without the call
   * went straight on at this point, so an outcome that was handed over in between could change how a race ends.
   */
  #takePatchFirst(): Incoming | undefined {
    this.#openPatches = this.#openPatches.filter((number) => this.#calls.has(number));
    const [number] = this.#openPatches;
    if (number === undefined) return this.#inbox.shift();
    const isNext = (each: Incoming) =>
      each.case === "opened" || (each.case === "outcome" && each.value.number === number);
    const index = this.#inbox.findIndex(isNext);
    return index < 0 ? undefined : this.#inbox.splice(index, 1)[0];
  }

  #handOver(message: Incoming): void {
    if (message.case === "opened") {
      this.openResponse ??= message.value;
      this.limits = message.value.limits ?? this.limits;
      this.root.seed = message.value.seed;
      this.opened.resolve();
    } else if (message.case === "reset") {
      message.value.onDelta?.({ kind: "reset", text: "" });
    } else if (message.case === "live") {
      this.#mustAskFirst = message.value.askFirst;
      const scope = message.value.parent ? this.#calls.get(message.value.parent)?.inner : this.root;
      if (scope) this.#replaying.delete(scope);
    } else if (message.case === "outcome" || message.case === "delta" || message.case === "proceed") {
      const call = this.#calls.get(message.value.number);
      if (!call) return;
      if (message.case === "outcome") {
        this.#forget(call);
        if (message.value.asCompleted && call.keptResult) message.value.result = call.keptResult;
        this.onOutcome?.(message.value);
        call.outcome.resolve(message.value);
      } else if (message.case === "delta") {
        if (message.value.delta) call.onDelta?.(message.value.delta);
      } else {
        this.#proceed(call, message.value);
      }
    }
  }

  #onOutcomeReceived({ number, seq }: pb.Outcome): void {
    this.#isAheadOfDaemon = false;
    if (seq) this.#receivedSeqs.push(Number(seq));
    const call = this.#calls.get(number);
    if (call) call.answered = true;
    while (this.#notes[0] && this.#notes[0].number < number) this.#notes.shift();
  }

  /** Runs when the agent has been handed every message, and has nothing left to run for now. */
  #onBlocked(): void {
    if (!this.#calls.size) this.#noCallIsOpen?.resolve();
    const wasIdle = this.#reported?.idle && this.#reported.received === this.#received;
    if (this.#replaying.size || wasIdle) this.#report(false);
    if (this.#startEarly()) {
      this.#scheduleTurn(); // A step that has ended by then shares a frame with its completion, and needs one sync.
      return;
    }
    this.#flush();
    this.transport.keepProcessAlive(this.#awaitsDaemon());
    // After a completion or a cancel, an outcome is on its way, so it is too early to check for idleness.
    const hasFollowUps = [...this.#calls.values()].some((call) => call.followUps.length);
    this.#scheduleIdleCheck(hasFollowUps ? RECHECK_MS : QUIET_MS);
  }

  #scheduleIdleCheck(delayMs: number): void {
    clearTimeout(this.#idleTimer);
    if (!this.#calls.size) return;
    this.#idleTimer = setTimeout(() => {
      if (this.#isTurnScheduled) return;
      // A running function that has no open call is waiting for something local, even if `activity` cannot see it.
      const isWorking = (call: OpenCall) => call.running && !call.inner?.ended && !call.inner?.calls.size;
      if (![...this.#calls.values()].some(isWorking) && this.activity.isIdle()) {
        this.#report(true);
        this.#flush();
      } else {
        this.#scheduleIdleCheck(RECHECK_MS);
      }
    }, delayMs).unref();
  }

  /** Tells the daemon that the agent is blocked, unless the last report said the same. */
  #report(idle: boolean): void {
    const [last, received, number] = [this.#reported, this.#received, this.#lastNumber];
    if (this.root.ended && !this.#runningTools().length) return;
    if (last?.received === received && last.number === number && last.idle === idle) return;
    this.#reported = { received, number, idle };
    this.#enqueue({ case: "blocked", value: { received, idle } });
  }

  // Running the functions of steps and tools.

  /**
   * Starts a live step before the daemon has heard of it, if that is allowed. The step may block the thread, so its call
   * must be all that waits to be sent.
   */
  #startEarly(): boolean {
    // A launched agent's step can send a request to the gateway, and the daemon must know by then which step is running.
    if (this.isLaunched || this.#mustAskFirst) return false;
    const only = this.#outbox.length === 1 ? this.#outbox[0] : undefined;
    const call = only?.case === "call" ? this.#calls.get(only.value.number ?? 0n) : undefined;
    if (call?.message.function !== "step" || call.message.retry || call.running) return false;
    if (this.#replaying.has(call.scope)) return false;
    call.message.started = true;
    this.#proceed(call, { attempt: 1, idempotencyKey: "" });
    return true;
  }

  /** Starts the attempt that the daemon asks for, unless it has started already. */
  #proceed(call: OpenCall, { attempt, idempotencyKey }: Pick<pb.Proceed, "attempt" | "idempotencyKey">): void {
    if (!call.inner || call.cancelled || call.scope.ended || (call.running && attempt <= call.inner.attempt)) return;
    if (call.running) {
      // The attempt before has failed, and this one must share nothing with it.
      call.followUps.length = 0;
      call.inner = new Scope(call.inner.number, call.inner.seed);
    }
    call.inner.attempt = Math.max(attempt, 1);
    call.running = this.#runFunction(call, call.isTool ? idempotencyKey : call.scope.idempotencyKey);
  }

  #failureOf({ message }: OpenCall, error: unknown): Pick<pb.Completion, "failure" | "permanent"> {
    try {
      return { failure: toFailure(error, this.sites), permanent: !!message.isRetried && !message.isRetried(error) };
    } catch (mistake) {
      // The agent's own test of the error has failed, which must not go unseen.
      return { failure: toFailure(mistake, this.sites), permanent: true };
    }
  }

  async #runFunction(call: OpenCall, idempotencyKey: string): Promise<void> {
    const { inner, fn, message } = call;
    if (!inner || !fn) return;
    inner.idempotencyKey = idempotencyKey;
    if (!message.started) this.#replaying.add(inner);
    // If this process was frozen, another may have taken the run over. Start nothing until the lease is confirmed.
    while (!this.transport.leaseIsFresh() && !this.stopReason) await delay(50);
    if (inner.ended || this.stopReason) return;
    const outcome = await unlessStuck(this, call.isTool ? "the tool" : "the step", fn(inner)).then(
      (result) => ({ result }),
      (error) => this.#failureOf(call, error),
    );
    if (inner.ended) return;
    if ("result" in outcome) call.keptResult = outcome.result;
    this.#sendFollowUp(call, {
      case: "completion",
      value: { number: message.number, attempt: inner.attempt, keepsResult: true, ...outcome },
    });
    this.#endScope(inner);
  }

  #runningTools(): OpenCall[] {
    const calls = this.stopReason ? [] : [...this.#calls.values()];
    return calls.filter((call) => call.isTool && call.running && !call.inner?.ended);
  }

  #stopFunction({ inner, running }: OpenCall): void {
    if (!inner || inner.ended) return;
    this.#endScope(inner);
    if (running) inner.controller.abort();
  }

  /** Ends a scope and forgets its open calls. The daemon cancels those itself, and sends no outcomes for them. */
  #endScope(scope: Scope): void {
    scope.ended = true;
    this.#replaying.delete(scope);
    for (const call of scope.calls) this.#forget(call);
  }

  #forget(call: OpenCall): void {
    this.#calls.delete(call.message.number);
    call.scope.calls.delete(call);
    this.#stopFunction(call);
  }

  // Sending.

  #numbered(scope: Scope, message: Call): OpenCall["message"] {
    return { ...message, number: ++this.#lastNumber, parent: scope.number };
  }

  #sendFollowUp(call: OpenCall, message: Outgoing): void {
    call.followUps.push(message);
    this.#send(message);
  }

  /** Queues a message until the agent blocks, so that all the calls of a `Promise.all` share one frame. */
  #send(message: Outgoing): void {
    this.#enqueue(message);
    this.#scheduleTurn();
  }

  #enqueue(message: Outgoing): void {
    this.#outbox.push(...this.#prefetched.reportTaken(), message);
  }

  #flush(): void {
    if (this.#outbox.length) this.transport.send(this.#outbox);
    this.#outbox = [];
  }
}

/** Compresses a list of seqs into half-open ranges. */
function ranges(seqs: number[]): { start: bigint; stop: bigint }[] {
  const found: { start: bigint; stop: bigint }[] = [];
  for (const seq of seqs.toSorted((a, b) => a - b).map(BigInt)) {
    const last = found.at(-1);
    if (last && seq <= last.stop) last.stop = seq + 1n;
    else found.push({ start: seq, stop: seq + 1n });
  }
  return found;
}
