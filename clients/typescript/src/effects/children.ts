/** Sub-agents, actors and branches. */

import { InvalidCall } from "../errors.js";
import { isFile } from "../files/references.js";
import { captureChild, portable } from "../files/sources.js";
import type { Call } from "../runtime/messages.js";
import { type Caller, calling } from "./caller.js";
import { type Keyed, refuseUnknown, seconds } from "./options.js";

/** What the child is narrowed to. */
export interface ChildOptions extends Keyed {
  model?: string;
  tools?: readonly string[];
  workspace?: string;
}

export interface SpawnOptions extends ChildOptions {
  name?: string;
  restart?: "never" | "clean" | "resume";
  maxRestarts?: number;
  backoffMs?: number;
  detached?: boolean;
}

export interface ActorState<T = unknown> {
  id: string;
  name: string | null;
  /** `completed`, `failed` or `stopped` once it has ended, and until then a run's status. */
  status: string;
  output: T;
  error: string | null;
  restarts: number;
}

export interface Variant {
  label?: string;
  source: string | URL;
  input?: unknown;
}

export interface BranchOutcome<T = unknown> {
  label: string;
  branchId: string;
  status: "completed" | "paused" | "failed";
  output: T | null;
  pendingPrompt: string | null;
  error: string | null;
}

/** A handle, an id or a name. */
export type ActorRef = { id: string } | string;
type Handle = { id: string; name: string | null };

export class Actor {
  readonly id: string;
  readonly name: string | null;

  constructor({ id, name }: Handle) {
    this.id = id;
    this.name = name ?? null;
  }

  send(name: string, payload?: unknown): Promise<void> {
    return actors.send(this, name, payload);
  }

  join<T = unknown>(options?: { timeoutMs?: number }): Promise<ActorState<T>> {
    return actors.join(this, options);
  }

  stop(): Promise<ActorState> {
    return actors.stop(this);
  }

  status(): Promise<ActorState> {
    return actors.status(this);
  }

  toJSON(): Handle {
    return { id: this.id, name: this.name };
  }
}

export const actors = {
  /** Start a child that runs beside this run, and is stopped when this run ends unless it is `detached`. */
  spawn(source: string | URL, input?: unknown, options: SpawnOptions = {}): Promise<Actor> {
    return calling(async (caller) => {
      const { name, restart, maxRestarts, backoffMs, detached, ...narrowing } = options;
      const more = { name, restart, max_restarts: maxRestarts, backoff: seconds(backoffMs), detached };
      return new Actor(await startChild(caller, "actors.spawn", source, input, narrowing, more));
    });
  },

  /** Put a signal into its mailbox. A child can send to `"parent"`. */
  send(actor: ActorRef, name: string, payload?: unknown): Promise<void> {
    return calling((caller) => caller.call("actors.send", { actor: idOf(actor), name, payload }));
  },

  /** Wait until it has ended for good. Its failure is in the result, and is not thrown. */
  join<T = unknown>(actor: ActorRef, { timeoutMs, ...others }: { timeoutMs?: number } = {}): Promise<ActorState<T>> {
    return calling((caller) => {
      refuseUnknown(others);
      return caller.call("actors.join", { actor: idOf(actor), timeout: seconds(timeoutMs) });
    });
  },

  /** Stop it, and all below it. */
  stop(actor: ActorRef): Promise<ActorState> {
    return calling((caller) => caller.call("actors.stop", { actor: idOf(actor) }));
  },

  status(actor: ActorRef): Promise<ActorState> {
    return calling((caller) => caller.call("actors.status", { actor: idOf(actor) }));
  },

  /** The actor of that name that has not ended: in this run's tree, or else a detached one. */
  lookup(name: string): Promise<Actor | null> {
    return calling(async (caller) => {
      const found = await caller.call<Handle | null>("actors.lookup", { actor: name });
      return found && new Actor(found);
    });
  },
};

export function idOf(actor: ActorRef | undefined): string | undefined {
  return typeof actor === "string" ? actor : actor?.id;
}

export function startChild<T>(
  caller: Caller,
  name: string,
  path: string | URL,
  input: unknown,
  { model, tools, workspace, key, ...others }: ChildOptions,
  more: object = {},
): Promise<T> {
  refuseUnknown(others);
  const source = portable(path);
  const message = caller.message(name, { source, input: input ?? {}, model, tools, workspace, ...more }, key);
  return caller.send(withSources(caller, message, [source]));
}

export async function fanOut<T>(
  caller: Caller,
  given: readonly Variant[],
  { concurrency = 1, key, ...others }: Keyed & { concurrency?: number },
): Promise<BranchOutcome<T>[]> {
  refuseUnknown(others);
  // With the defaults spelt out, as every SDK does, so that a run replays under any of them.
  const variants = given.map((variant, index) => {
    if (!variant?.source) {
      throw new InvalidCall(`variant ${index} needs a source, as in { label: "quick", source: "quick.ts" }`);
    }
    const { label = `branch-${index}`, input = {}, source, ...rest } = variant;
    return { label, input, ...rest, source: portable(source) };
  });
  type Recorded = Omit<BranchOutcome<T>, "branchId" | "pendingPrompt"> & { branch_id: string; pending_prompt?: string };
  const paths = variants.map((variant) => variant.source);
  const outcomes = await caller.send<Recorded[]>(
    withSources(caller, caller.message("branch", { variants, concurrency }, key), paths),
  );
  return outcomes.map(({ label, branch_id, status, output = null, pending_prompt = null, error = null }) => {
    return { label, branchId: branch_id, status, output, pendingPrompt: pending_prompt, error };
  });
}

/**
 * Adds the children's files to a call, if the daemon cannot read them from this process's disk. A missing file is left
 * for the daemon to refuse, because a replay does not need it.
 */
function withSources(caller: Caller, call: Call, paths: string[]): Call {
  if (!caller.session.welcome?.sendSources) return call;
  return { ...call, sources: Object.fromEntries(paths.filter(isFile).map((path) => [path, captureChild(path)])) };
}
