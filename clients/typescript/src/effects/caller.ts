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
import type { OpenCall, Scope } from "../runtime/scope.js";
import type { Session } from "../runtime/session.js";

/** The function of a step or tool. It resolves with the encoded result. */
type Body = () => Promise<Uint8Array>;

export function contextHere(): AgentContext {
  const context = AgentContext.current();
  if (context) return context;
  if (isLaunched) {
    const session = launchedSession();
    return new AgentContext(session, session.root);
  }
  throw new ChidoriError("no run is active here: call chidori from an agent started by run(main) or Client.run");
}

/** Taken when the agent calls, since its frame is gone after the first `await`. */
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

  /** Arguments that are null or undefined are left out, so that a new optional one changes no recorded call. */
  message(name: string, args: object, key?: string): Call {
    if (key !== undefined && typeof key !== "string") throw new InvalidCall(`the key of ${name} must be a string`);
    const given = Object.fromEntries(Object.entries(args).filter(([, value]) => value !== null));
    return { function: name, args: encode(given, name, this.session.limits), key, site: this.site };
  }

  issue(message: Call, body?: Body): OpenCall {
    for (const signal of this.#signals) signal.throwIfAborted();
    const { session } = this;
    // Binding lets the function see the caller's other async contexts, such as a trace's.
    const bound = body && AsyncResource.bind((inner: Scope) => new AgentContext(session, inner).run(body));
    const call = session.issue(this.scope, message, bound);
    for (const signal of this.#signals) cancelOnAbort(session, call, signal);
    return call;
  }

  async outcome(message: Call, body?: Body): Promise<Outcome> {
    // An agent that swallows errors in a loop must not starve the process.
    if (this.session.whyStopped || this.scope.ended || this.#signals.some((each) => each.aborted)) await nextTurn();
    return this.issue(message, body).outcome.promise;
  }

  async send<T>(message: Call, body?: Body): Promise<T> {
    return resultOf(await this.outcome(message, body));
  }

  call<T>(name: string, args: object, key?: string): Promise<T> {
    return this.send(this.message(name, args, key));
  }

  /** A step or a tool. */
  run<T>(message: Call, name: string, work: () => unknown): Promise<T> {
    return this.send(message, async () => encode(await work(), `${name}: result`, this.session.limits, true));
  }
}

/**
 * Every error is a rejection. It counts as handled, so that a call which fails while the agent is awaiting
 * another does not end the process.
 */
export function calling<T>(work: (caller: Caller) => Promise<T>, signal?: AbortSignal): Promise<T> {
  const promise = (async () => work(new Caller(signal)))();
  promise.catch(() => {});
  return promise;
}

export function resultOf<T>(outcome: Outcome): T {
  if (outcome.failure) throw toError(outcome.failure, outcome.seq);
  return decode(outcome.result);
}

// One listener for each signal, since Node warns of more than ten.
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
