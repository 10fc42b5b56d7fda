/** Reads a call whose result arrives in deltas before its outcome. */

import { Deferred } from "../deferred.js";
import type { Call, RawDelta } from "../runtime/messages.js";
import type { OpenCall } from "../runtime/scope.js";
import { type Caller, resultOf } from "./caller.js";

/** Queues the deltas of one call until they are read. */
export class Streamed<T> {
  result?: T;
  #call?: OpenCall;
  #deltas: RawDelta[] = [];
  #hasEnded = false;
  #changed = new Deferred<void>();

  constructor(
    private readonly caller: Caller,
    private readonly message: Call,
  ) {}

  /** Returns the next delta, or undefined once `result` is set. Calling this for the first time makes the call. */
  async next(): Promise<RawDelta | undefined> {
    this.#call ??= this.#issue();
    while (!this.#deltas.length && !this.#hasEnded) await this.#changed.promise;
    if (this.#deltas.length) return this.#deltas.shift();
    this.result = resultOf(await this.#call.outcome.promise);
    return undefined;
  }

  cancel(): void {
    if (this.#call) this.caller.session.cancel(this.#call);
  }

  #issue(): OpenCall {
    const call = this.caller.issue({ ...this.message, needsDeltas: true });
    const end = () => {
      this.#hasEnded = true;
      this.#wake();
    };
    call.onDelta = (delta) => {
      this.#deltas.push(delta);
      this.#wake();
    };
    call.outcome.promise.then(end, end);
    return call;
  }

  #wake(): void {
    this.#changed.resolve();
    this.#changed = new Deferred();
  }
}
