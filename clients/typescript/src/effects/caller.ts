/** How every effect makes its call: it finds the calling run, builds a message, and waits for the outcome. */

/** Making a host call. */
import { AsyncResource } from "node:async_hooks";
import { setImmediate as nextTurn } from "node:timers/promises";
import { toError } from "../codec/failures.js";
import { decode, encode } from "../codec/values.js";
import { ChidoriError, InvalidCall } from "../errors.js";
import type { Outcome } from "../gen/chidori_proto/v1/host_call_pb.js";
import { AgentContext } from "../runtime/context.js";
import { isLaunched, launchedSession } from "../runtime/launched.js";
import type { Call } from "../runtime/messages.js";
import type { CallFunction, OpenCall, Scope } from "../runtime/scope.js";
import type { Session } from "../runtime/session.js";

/** The function of a step or tool. It resolves with the encoded result. */
type EncodedWork = () => Promise<Uint8Array>;

/** Returns the context of the calling code. In a launched script, code outside any context belongs to its one run. */
export function contextHere(): AgentContext {
  const context = AgentContext.current();
  if (context) return context;
  if (isLaunched) {
    const session = launchedSession();
    return new AgentContext(session, session.root);
  }
  throw new ChidoriError("no run is active here: call chidori from an agent started by run(main) or Client.run");
}

/**
 * Makes calls on behalf of one place in the agent's code.
 *
 * Create it synchronously when the agent calls, because the agent's frame is gone from the stack after the first
 * `await`.
 */
export class Caller {
  readonly scope: Scope;
  readonly session: Session;
  readonly site: string;
  #signals: readonly AbortSignal[];

  constructor(signal?: AbortSignal) {
    const { session, scope, signals } = contextHere();
    this.scope = scope;
    this.session = session;
    this.site = session.sites.here();
    this.#signals = signal ? [...signals, signal] : signals;
  }

  /** Builds a call. Null and undefined arguments are left out, so that a new optional one changes no recorded call. */
  message(name: string, args: object, key?: string): Call {
    if (key !== undefined && typeof key !== "string") throw new InvalidCall(`the key of ${name} must be a string`);
    const given = Object.fromEntries(Object.entries(args).filter(([, value]) => value !== null));
    return { function: name, args: encode(given, name, this.session.limits), key, site: this.site };
  }

  /** Makes a call without waiting for its outcome. It is cancelled if any of the caller's signals aborts. */
  issue(message: Call, work?: EncodedWork): OpenCall {
    for (const signal of this.#signals) signal.throwIfAborted();
    const { session } = this;
    const call = session.issue(this.scope, message, work && inCallersContext(session, work));
    for (const signal of this.#signals) cancelOnAbort(session, call, signal);
    return call;
  }

  async outcome(message: Call, work?: EncodedWork): Promise<Outcome> {
    // The call is about to throw. Yield first, so that an agent which swallows errors in a loop cannot starve the
    // process.
    if (this.session.stopReason || this.scope.ended || this.#signals.some((each) => each.aborted)) await nextTurn();
    return this.issue(message, work).outcome.promise;
  }

  /** Makes a call and returns its decoded result, or throws its recorded error. */
  async send<T>(message: Call, work?: EncodedWork): Promise<T> {
    return resultOf(await this.outcome(message, work));
  }

  call<T>(name: string, args: object, key?: string): Promise<T> {
    return this.send(this.message(name, args, key));
  }

  /** Makes the call of a step or a tool. `work` runs only if the journal has no outcome for the call. */
  run<T>(message: Call, name: string, work: () => unknown): Promise<T> {
    return this.send(message, async () => encode(await work(), `${name}: result`, this.session.limits, true));
  }
}

/**
 * Runs `work` with a new `Caller`, and turns any error that it throws into a rejection. The rejection counts as
 * handled, so a call that fails while the agent is awaiting another does not end the process.
 */
export function withCaller<T>(work: (caller: Caller) => Promise<T>, signal?: AbortSignal): Promise<T> {
  const promise = (async () => work(new Caller(signal)))();
  promise.catch(() => {});
  return promise;
}

/** Lets a step's or tool's function see the caller's other async contexts, such as a trace's. */
function inCallersContext(session: Session, work: EncodedWork): CallFunction {
  const caller = new AsyncResource("ChidoriCall"); // `AsyncResource.bind` does the same, but is far slower.
  return (inner) => caller.runInAsyncScope(() => new AgentContext(session, inner).run(work));
}

export function resultOf<T>(outcome: Outcome): T {
  if (outcome.failure) throw toError(outcome.failure, outcome.seq);
  return decode(outcome.result);
}

// The open calls that each signal cancels. They share one listener, since Node warns when a signal has more than ten.
const cancellable = new WeakMap<AbortSignal, Map<OpenCall, Session>>();

function cancelOnAbort(session: Session, call: OpenCall, signal: AbortSignal): void {
  const calls = cancellable.get(signal) ?? new Map<OpenCall, Session>();
  if (!cancellable.has(signal)) {
    cancellable.set(signal, calls);
    signal.addEventListener("abort", () => {
      for (const [each, itsSession] of calls) {
        itsSession.cancel(each);
        each.outcome.reject(signal.reason);
      }
    });
  }
  const forget = () => calls.delete(call);
  calls.set(call, session);
  call.outcome.promise.then(forget, forget);
}
