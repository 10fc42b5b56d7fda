/**
 * The tree of a run's open calls.
 *
 * The run is the root scope. A scope holds the calls that were made in it and have no outcome yet. A call of a step or
 * a tool has an inner scope, for the calls that its function makes. `Session` makes every change to the tree.
 */

import { createHash } from "node:crypto";
import { Deferred } from "../deferred.js";
import type { Outcome } from "../gen/chidori_proto/v1/host_call_pb.js";
import type { Call, Outgoing, RawDelta } from "./messages.js";

/** Runs the function of a step or tool in its own scope, and resolves with the encoded result. */
export type CallFunction = (inner: Scope) => Promise<Uint8Array>;

/** A place from which calls are made: the run itself, or the function of one step or tool. */
export class Scope {
  readonly calls = new Set<OpenCall>();
  /** The key of the innermost tool around this scope, or empty outside any tool. */
  idempotencyKey = "";
  /** Which attempt of its step or tool the scope is for, counting from 1. */
  attempt = 1;
  ended = false;
  /** How many inner scopes this one has opened. Each gets a seed of its own from this count. */
  innerScopeCount = 0;
  #draws = 0;
  #patchCounts?: Map<string, number>;
  #controller: AbortController | undefined;

  /** `number` is the number of the step's or tool's call, or 0 for the run itself. */
  constructor(
    readonly number: bigint,
    public seed: string,
  ) {}

  /** Aborted when the scope is cancelled or the run stops. It is made on first use, since most scopes need none. */
  get controller(): AbortController {
    this.#controller ??= new AbortController();
    return this.#controller;
  }

  /** Counts a call of `patched`, and returns how many there have been with this name and key. */
  countPatch(name: string, key = ""): number {
    this.#patchCounts ??= new Map();
    const id = JSON.stringify([name, key]);
    const count = (this.#patchCounts.get(id) ?? 0) + 1;
    this.#patchCounts.set(id, count);
    return count;
  }

  /** Returns the next number in [0, 1) of a sequence that depends only on the seed. */
  random(): number {
    const digest = createHash("sha256")
      .update(`${this.seed}#${this.#draws++}`)
      .digest();
    return Number(digest.readBigUInt64BE() >> 11n) / 2 ** 53;
  }
}

/** A call from the moment it is made until its outcome is handed to the agent. It has all that a resend needs. */
export class OpenCall {
  readonly outcome = new Deferred<Outcome>();
  /** The call's completion and cancel messages. They are sent again after a reconnect, until the outcome arrives. */
  readonly followUps: Outgoing[] = [];
  /** For a step or tool: its function, and the scope in which that runs. */
  fn?: CallFunction;
  inner?: Scope;
  /** Set once the function may run. It resolves when the function has ended. */
  running?: Promise<void>;
  /** What the function returned, which the daemon need not send back. */
  keptResult?: Uint8Array;
  onDelta?: (delta: RawDelta) => void;
  /** Whether any delta has arrived on the present stream. */
  hasDeltas = false;
  cancelled = false;
  /** Whether the outcome has arrived. It may still be waiting for its turn to be handed over. */
  answered = false;

  constructor(
    readonly scope: Scope,
    readonly message: Call & { number: bigint },
  ) {
    // When the run stops, the outcome is rejected even if no code awaits it. That must not end the process.
    this.outcome.promise.catch(() => {});
  }

  get isTool(): boolean {
    return this.message.function === "tool";
  }
}
