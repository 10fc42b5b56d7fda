/** One run as its agent sees it: a table of open calls, and outcomes handed over one at a time. */

import { setTimeout as delay } from "node:timers/promises";
import { toFailure } from "../codec/failures.js";
import type { Sites } from "../codec/sites.js";
import { DEFAULT_LIMITS } from "../codec/values.js";
import { Deferred } from "../deferred.js";
import { fromClosed, InvalidCall, LeaseLost, RunStopped } from "../errors.js";
import type * as pb from "../gen/chidori_proto/v1/host_call_pb.js";
import { Activity, outsideRuns } from "./activity.js";
import type { Call, Finish, Outgoing } from "./messages.js";
import { type CallFunction, OpenCall, Scope } from "./scope.js";
import { unlessStuck } from "./stuck.js";

type Incoming = pb.DaemonMessage["body"] | { case: "reset"; value: OpenCall };

/** How long the run must be still before it is checked for idleness. */
const QUIET_MS = 15;
const RECHECK_MS = 250;
const UNCONFIRMED_NOTES = 1000;

/** A session's way to the daemon. */
export interface Line {
  /** They are dropped if the line is down; `Session.greeting` has all that matters. */
  send(messages: Outgoing[]): void;
  /** False if the lease may have lapsed unnoticed, as after the process was frozen. */
  leaseIsFresh(): boolean;
  keepProcessAlive(keep: boolean): void;
}

export class Session {
  readonly root: Scope = new Scope(0n, "");
  readonly opened = new Deferred<void>();
  /** The daemon's last word, or the error that cut the run off from it. */
  readonly closed = new Deferred<pb.Closed | RunStopped>();
  activity = new Activity();
  limits = DEFAULT_LIMITS;
  welcome?: pb.OpenResponse;
  whyStopped?: RunStopped;
  finishMessage?: Outgoing;
  /** A plain script, which has no `main` and ends with its process. */
  isScript = false;
  /** Called before the agent learns that the run has stopped. */
  onStop?: (why: RunStopped) => void;

  #calls = new Map<bigint, OpenCall>();
  #lastNumber = 0n;
  #notes: OpenCall["message"][] = [];
  #outbox: Outgoing[] = [];
  #inbox: Incoming[] = [];
  #received = 0n;
  #receivedSeqs: number[] = [];
  #replaying = new Set([this.root]); // scopes that the daemon has not called live
  #reported?: { received: bigint; number: bigint; idle: boolean };
  #hasTurn = false;
  #quiet?: NodeJS.Timeout;

  constructor(
    readonly token: string,
    readonly sites: Sites,
    private readonly line: Line,
  ) {}

  // The agent's side.

  issue(scope: Scope, message: Call, body?: CallFunction): OpenCall {
    if (this.whyStopped) throw this.whyStopped;
    if (scope.ended) {
      const what = scope.number ? "the step or tool that it belongs to" : "the agent";
      throw new InvalidCall(`a call was made after ${what} had ended; await it before returning`);
    }
    if (this.#calls.size >= this.limits.openCalls) {
      const limit = this.limits.openCalls.toLocaleString("en-US");
      throw new InvalidCall(`the run has ${limit} open calls, the limit (limits.open_calls); make them in batches`);
    }
    const call = new OpenCall(scope, this.#numbered(scope, message));
    this.#calls.set(call.message.number, call);
    scope.calls.add(call);
    if (body) {
      call.inner = new Scope(call.message.number, `${scope.seed}/${++scope.bodies}`);
      call.body = body;
    }
    this.#send({ case: "call", value: call.message });
    return call;
  }

  note(scope: Scope, message: Call): void {
    if (scope.ended || this.whyStopped) return;
    const value = this.#numbered(scope, message);
    if (this.#notes.push(value) > UNCONFIRMED_NOTES) this.#notes.shift();
    this.#send({ case: "call", value });
  }

  cancel(call: OpenCall): void {
    if (!call.scope.calls.has(call) || call.cancelled || call.scope.ended) return;
    call.cancelled = true;
    this.#sendSequel(call, { case: "cancel", value: { number: call.message.number } });
    this.#stopBody(call);
  }

  /** The agent has returned. What it left open is the daemon's to cancel. */
  async finish(finish: Finish): Promise<void> {
    this.root.ended = true;
    // Stopping a tool halfway would leave its effect unknown, for the sake of ending a moment sooner.
    for (let tools = this.#runningTools(); tools.length; tools = this.#runningTools()) {
      await Promise.all(tools.map((call) => call.running));
    }
    this.finishMessage = { case: "finish", value: finish };
    this.#send(this.finishMessage);
  }

  /** Leave the run unfinished. */
  release(): void {
    if (this.whyStopped) return;
    this.line.send([...this.#outbox, { case: "release", value: {} }]);
    this.stop(new LeaseLost(`this process has let go of run ${this.welcome?.runId ?? ""}`));
  }

  get seemsStuck(): boolean {
    return !this.#awaitsDaemon() && this.activity.isIdle();
  }

  #awaitsDaemon(): boolean {
    if (this.finishMessage || !(this.welcome || this.isScript)) return true;
    for (const call of this.#calls.values()) if (!call.running || call.inner?.ended) return true;
    return false;
  }

  // The line's side.

  get hasToolAtStake(): boolean {
    return [...this.#calls.values()].some((call) => call.isTool && call.running && !call.cancelled);
  }

  get hasOpenTool(): boolean {
    return [...this.#calls.values()].some((call) => call.isTool);
  }

  get hasUnconfirmedNotes(): boolean {
    return this.#notes.length > 0;
  }

  /** What opens the run on a new stream: everything that the daemon may not have. */
  greeting(): Outgoing[] {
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
    const calls = [...unanswered.map((call) => call.message), ...this.#notes];
    return [
      { case: "open", value: { token: this.token, received: ranges(this.#receivedSeqs), script: this.isScript } },
      ...calls.sort((a, b) => Number(a.number - b.number)).map((value): Outgoing => ({ case: "call", value })),
      ...unanswered.reverse().flatMap((call) => call.sequels), // children before parents
      ...(this.finishMessage ? [this.finishMessage] : []),
    ];
  }

  receive(message: pb.DaemonMessage["body"]): void {
    this.#received++;
    if (message.case === "closed") {
      this.stop(message.value);
      return;
    }
    if (message.case === "outcome") this.#acknowledged(message.value);
    if (message.case === "delta") {
      const call = this.#calls.get(message.value.number);
      if (call) call.hasDeltas = true;
    }
    this.#inbox.push(message);
    this.#takeTurn();
  }

  stop(ending: pb.Closed | RunStopped): void {
    if (this.whyStopped) return;
    const why = ending instanceof RunStopped ? ending : fromClosed(ending);
    this.whyStopped = why;
    clearTimeout(this.#quiet);
    this.onStop?.(why);
    this.closed.resolve(ending);
    for (const call of this.#calls.values()) {
      // What a finished agent left behind, such as the loser of a race, has nobody to catch an error.
      if (!this.finishMessage) call.outcome.reject(why);
      call.inner?.controller.abort(why);
    }
    this.root.controller.abort(why);
  }

  // Handing over.

  /** One message for each turn of the event loop: all the promise callbacks that it sets off run before the next. */
  #takeTurn(): void {
    if (this.#hasTurn) return;
    this.#hasTurn = true;
    outsideRuns(() =>
      setImmediate(() => {
        this.#hasTurn = false;
        if (this.whyStopped) return;
        const message = this.#inbox.shift();
        if (message) {
          this.#handOver(message);
          this.#takeTurn();
        } else {
          this.#settled();
        }
      }),
    );
  }

  #handOver(message: Incoming): void {
    if (message.case === "opened") {
      this.welcome ??= message.value;
      this.limits = message.value.limits ?? this.limits;
      this.root.seed = message.value.seed;
      this.opened.resolve();
    } else if (message.case === "reset") {
      message.value.onDelta?.({ kind: "reset", text: "" });
    } else if (message.case === "live") {
      const scope = message.value.parent ? this.#calls.get(message.value.parent)?.inner : this.root;
      if (scope) this.#replaying.delete(scope);
    } else if (message.case === "outcome" || message.case === "delta" || message.case === "proceed") {
      const call = this.#calls.get(message.value.number);
      if (!call) return;
      if (message.case === "outcome") {
        this.#forget(call);
        call.outcome.resolve(message.value);
      } else if (message.case === "delta") {
        if (message.value.delta) call.onDelta?.(message.value.delta);
      } else if (!call.running && !call.cancelled && !call.scope.ended) {
        call.running = this.#runBody(call, call.isTool ? message.value.idempotencyKey : call.scope.idempotencyKey);
      }
    }
  }

  #acknowledged({ number, seq }: pb.Outcome): void {
    if (seq) this.#receivedSeqs.push(Number(seq));
    const call = this.#calls.get(number);
    if (call) call.answered = true;
    while (this.#notes[0] && this.#notes[0].number < number) this.#notes.shift();
  }

  #settled(): void {
    const wasIdle = this.#reported?.idle && this.#reported.received === this.#received;
    if (this.#replaying.size || wasIdle) this.#report(false);
    this.#flush();
    this.line.keepProcessAlive(this.#awaitsDaemon());
    this.#checkWhenQuiet(QUIET_MS);
  }

  #checkWhenQuiet(delayMs: number): void {
    clearTimeout(this.#quiet);
    if (!this.#calls.size) return;
    this.#quiet = setTimeout(() => {
      if (this.#hasTurn) return;
      // A body that waits for no call waits for something else, seen or not.
      const isWorking = (call: OpenCall) => call.running && !call.inner?.ended && !call.inner?.calls.size;
      if (![...this.#calls.values()].some(isWorking) && this.activity.isIdle()) {
        this.#report(true);
        this.#flush();
      } else {
        this.#checkWhenQuiet(RECHECK_MS);
      }
    }, delayMs).unref();
  }

  #report(idle: boolean): void {
    const [last, received, number] = [this.#reported, this.#received, this.#lastNumber];
    if (this.root.ended && !this.#runningTools().length) return;
    if (last?.received === received && last.number === number && last.idle === idle) return;
    this.#reported = { received, number, idle };
    this.#outbox.push({ case: "blocked", value: { received, idle } });
  }

  // Bodies.

  async #runBody(call: OpenCall, idempotencyKey: string): Promise<void> {
    const { inner, body, message } = call;
    if (!inner || !body) return;
    inner.idempotencyKey = idempotencyKey;
    this.#replaying.add(inner);
    while (!this.line.leaseIsFresh() && !this.whyStopped) await delay(50);
    if (inner.ended || this.whyStopped) return;
    const ending = await unlessStuck(this, call.isTool ? "the tool" : "the step", body(inner)).then(
      (result) => ({ result }),
      (error) => ({ failure: toFailure(error, this.sites) }),
    );
    if (inner.ended) return;
    this.#sendSequel(call, { case: "completion", value: { number: message.number, ...ending } });
    this.#endScope(inner);
  }

  #runningTools(): OpenCall[] {
    const calls = this.whyStopped ? [] : [...this.#calls.values()];
    return calls.filter((call) => call.isTool && call.running && !call.inner?.ended);
  }

  #stopBody({ inner, running }: OpenCall): void {
    if (!inner || inner.ended) return;
    this.#endScope(inner);
    if (running) inner.controller.abort();
  }

  /** The daemon cancels what a body leaves open, and sends no outcome for it. */
  #endScope(scope: Scope): void {
    scope.ended = true;
    this.#replaying.delete(scope);
    for (const call of scope.calls) this.#forget(call);
  }

  #forget(call: OpenCall): void {
    this.#calls.delete(call.message.number);
    call.scope.calls.delete(call);
    this.#stopBody(call);
  }

  // Sending.

  #numbered(scope: Scope, message: Call): OpenCall["message"] {
    return { ...message, number: ++this.#lastNumber, parent: scope.number };
  }

  #sendSequel(call: OpenCall, message: Outgoing): void {
    call.sequels.push(message);
    this.#send(message);
  }

  /** Held until the run blocks, so that a whole `Promise.all` shares a frame. */
  #send(message: Outgoing): void {
    this.#outbox.push(message);
    this.#takeTurn();
  }

  #flush(): void {
    if (this.#outbox.length) this.line.send(this.#outbox);
    this.#outbox = [];
  }
}

function ranges(seqs: number[]): { start: bigint; stop: bigint }[] {
  const found: { start: bigint; stop: bigint }[] = [];
  for (const seq of seqs.toSorted((a, b) => a - b).map(BigInt)) {
    const last = found.at(-1);
    if (last && seq <= last.stop) last.stop = seq + 1n;
    else found.push({ start: seq, stop: seq + 1n });
  }
  return found;
}
