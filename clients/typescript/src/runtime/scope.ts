/** What `chidori` refers to: the run, or the step or tool whose body is running. */

import { AsyncLocalStorage } from "node:async_hooks";
import { createHash } from "node:crypto";
import type { OpenCall } from "./open-call.js";
import type { Session } from "./session.js";

export class Scope {
  readonly calls = new Set<OpenCall>();
  idempotencyKey = "";
  ended = false;
  bodies = 0;
  #draws = 0;
  #controller: AbortController | undefined;

  /** `number` is that of the call whose body this is, or 0 for the run itself. */
  constructor(
    readonly session: Session,
    readonly number: bigint,
    public seed: string,
  ) {}

  get controller(): AbortController {
    this.#controller ??= new AbortController();
    return this.#controller;
  }

  random(): number {
    const digest = createHash("sha256")
      .update(`${this.seed}#${this.#draws++}`)
      .digest();
    return Number(digest.readBigUInt64BE() >> 11n) / 2 ** 53;
  }
}

export interface Context {
  scope: Scope;
  /** Any of these cancels the calls made here. */
  signals: readonly AbortSignal[];
}

/** It holds null while the SDK does work of its own. */
export const current = new AsyncLocalStorage<Context | null>();

export function outsideRuns<T>(work: () => T): T {
  return current.run(null, work);
}
