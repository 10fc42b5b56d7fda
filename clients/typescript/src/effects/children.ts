/** The calls that start other agents: sub-agents, actors and branches. */

import { InvalidCall } from "../errors.js";
import { isFile } from "../files/references.js";
import { captureChild, portable } from "../files/sources.js";
import type { Call } from "../runtime/messages.js";
import { type Caller, withCaller } from "./caller.js";
import { type Keyed, refuseUnknown, seconds } from "./options.js";

/** Restrictions on a sub-agent or an actor, and on its own children. Anything outside them is denied. */
export interface ChildOptions extends Keyed {
  /** The only model that the child may use. It is also the child's default. */
  model?: string;
  /** The only tools that the child may use, as in `["search", "files.*"]`. */
  tools?: readonly string[];
  /** The only folder of the workspace that the child may use. */
  workspace?: string;
}

/** The options of `chidori.actors.spawn`. */
export interface SpawnOptions extends ChildOptions {
  /** A name by which `chidori.actors.lookup` finds the actor. */
  name?: string;
  /**
   * What to do when the actor fails: nothing (`"never"`, the default), start it from the top (`"clean"`), or replay its
   * finished calls and make the failed one again (`"resume"`).
   */
  restart?: "never" | "clean" | "resume";
  /** How often the actor may be restarted, 3 by default. */
  maxRestarts?: number;
  /** The delay before the first restart, 100 by default. It doubles each time. */
  backoffMs?: number;
  /** Makes the actor an independent run, which outlives this one and has a workspace of its own. */
  detached?: boolean;
}

/** What is known of an actor, as `join`, `stop` and `status` return it. */
export interface ActorState<T = unknown> {
  id: string;
  name: string | null;
  /** `completed`, `failed` or `stopped` once the actor has ended. Until then, the status of its run. */
  status: string;
  /** The actor's output, once it has completed. */
  output: T;
  error: string | null;
  /** How often the actor has been restarted. */
  restarts: number;
}

/** One strategy for `chidori.branch` to try. */
export interface Variant {
  /** A name for the variant. By default `branch-0`, `branch-1` and so on. */
  label?: string;
  /** An agent's file, in any language. A relative path starts from the working folder. */
  source: string | URL;
  /** The agent's input, `{}` by default. */
  input?: unknown;
}

/** How one variant of `chidori.branch` ended. */
export interface BranchOutcome<T = unknown> {
  label: string;
  /** The id of the branch's own run. */
  branchId: string;
  status: "completed" | "paused" | "failed";
  /** The variant's output, if it completed. */
  output: T | null;
  /** The question that a paused variant is asking a person. */
  pendingPrompt: string | null;
  error: string | null;
}

/** An actor, given by its handle, its id or its name. */
export type ActorRef = { id: string } | string;
type Handle = { id: string; name: string | null };

/** A handle on an actor: a child that runs alongside its parent, and exchanges signals with it. */
export class Actor {
  readonly id: string;
  readonly name: string | null;

  constructor({ id, name }: Handle) {
    this.id = id;
    this.name = name ?? null;
  }

  /** Puts a signal into the actor's mailbox. */
  send(name: string, payload?: unknown): Promise<void> {
    return actors.send(this, name, payload);
  }

  /** Waits until the actor has ended and will not be restarted. A failure is in the result, and is not thrown. */
  join<T = unknown>(options?: { timeoutMs?: number }): Promise<ActorState<T>> {
    return actors.join(this, options);
  }

  /** Stops the actor and all of its descendants. */
  stop(): Promise<ActorState> {
    return actors.stop(this);
  }

  /** Returns the actor's present state, without waiting for it to end. */
  status(): Promise<ActorState> {
    return actors.status(this);
  }

  toJSON(): Handle {
    return { id: this.id, name: this.name };
  }
}

/** Starts and controls actors: children that run alongside this run, and exchange signals with it. */
export const actors = {
  /** Starts an agent's file as an actor. The actor is stopped when this run ends, unless it is `detached`. */
  spawn(source: string | URL, input?: unknown, options: SpawnOptions = {}): Promise<Actor> {
    return withCaller(async (caller) => {
      const { name, restart, maxRestarts, backoffMs, detached, ...restrictions } = options;
      const more = { name, restart, max_restarts: maxRestarts, backoff: seconds(backoffMs), detached };
      return new Actor(await startChild(caller, "actors.spawn", source, input, restrictions, more));
    });
  },

  /** Puts a signal into an actor's mailbox. A child reaches its parent with `"parent"`. */
  send(actor: ActorRef, name: string, payload?: unknown): Promise<void> {
    return withCaller((caller) => caller.call("actors.send", { actor: idOf(actor), name, payload }));
  },

  /** Waits until an actor has ended and will not be restarted. A failure is in the result, and is not thrown. */
  join<T = unknown>(actor: ActorRef, { timeoutMs, ...others }: { timeoutMs?: number } = {}): Promise<ActorState<T>> {
    return withCaller((caller) => {
      refuseUnknown(others);
      return caller.call("actors.join", { actor: idOf(actor), timeout: seconds(timeoutMs) });
    });
  },

  /** Stops an actor and all of its descendants. */
  stop(actor: ActorRef): Promise<ActorState> {
    return withCaller((caller) => caller.call("actors.stop", { actor: idOf(actor) }));
  },

  /** Returns an actor's present state, without waiting for it to end. */
  status(actor: ActorRef): Promise<ActorState> {
    return withCaller((caller) => caller.call("actors.status", { actor: idOf(actor) }));
  },

  /** Finds a running actor by name, in this run's family or else among the detached actors. Returns null if none. */
  lookup(name: string): Promise<Actor | null> {
    return withCaller(async (caller) => {
      const found = await caller.call<Handle | null>("actors.lookup", { actor: name });
      return found && new Actor(found);
    });
  },
};

export function idOf(actor: ActorRef | undefined): string | undefined {
  return typeof actor === "string" ? actor : actor?.id;
}

/** Makes the call `name`, which starts the agent at `path`. `more` has the arguments that only this call takes. */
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

export async function runBranches<T>(
  caller: Caller,
  given: readonly Variant[],
  { concurrency = 1, key, ...others }: Keyed & { concurrency?: number },
): Promise<BranchOutcome<T>[]> {
  refuseUnknown(others);
  // Every SDK fills in the same defaults, so that a run recorded with one replays with another.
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
  if (!caller.session.openResponse?.sendSources) return call;
  return { ...call, sources: Object.fromEntries(paths.filter(isFile).map((path) => [path, captureChild(path)])) };
}
