/** `chidori`: everything that an agent can ask of the daemon. */

import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { Recorded } from "./codec/values.js";
import { Caller, calling, contextHere, resultOf } from "./effects/caller.js";
import {
  type ActorRef,
  actors,
  type BranchOutcome,
  type ChildOptions,
  fanOut,
  idOf,
  startChild,
  type Variant,
} from "./effects/children.js";
import { fetch } from "./effects/fetch.js";
import { type HttpOptions, type HttpResponse, httpMessage, request } from "./effects/http.js";
import { withoutMutation } from "./effects/mutations.js";
import { type Keyed, refuseUnknown, seconds } from "./effects/options.js";
import {
  converse,
  type Messages,
  type PromptOptions,
  ReplyStream,
  type RespondOptions,
  respond,
  type Shaped,
  turn,
} from "./effects/prompts.js";
import type { Reply } from "./effects/replies.js";
import type { JsonSchema } from "./effects/schemas.js";
import { memory, workspace } from "./effects/storage.js";
import { templateArguments } from "./effects/templates.js";
import { listTools, type ToolDescription } from "./effects/tools.js";
import { ChidoriError, InvalidCall } from "./errors.js";
import { AgentContext } from "./runtime/context.js";

export interface InputOptions extends Keyed {
  choices?: readonly string[];
  default?: string;
  details?: unknown;
  /** After it the answer is `default`, or a `TimeoutError` if there is none. */
  timeoutMs?: number;
}

export interface Signal<T = unknown> {
  name: string;
  payload: T;
  sender: string;
}

type Names = string | readonly string[];

/** The reply's text, or the reply parsed as `schema`. With `tools`, the whole loop. */
function prompt<S extends StandardSchemaV1>(
  text: string,
  options: PromptOptions & { schema: S; jsonSchema?: JsonSchema },
): Promise<StandardSchemaV1.InferOutput<S>>;
function prompt<T = unknown>(text: string, options: PromptOptions & { schema: JsonSchema }): Promise<T>;
function prompt(text: string, options?: PromptOptions): Promise<string>;
function prompt(text: string, options: PromptOptions & Shaped = {}): Promise<unknown> {
  return calling((caller) => converse(caller, text, options));
}

export const chidori = {
  workspace,
  memory,
  actors,
  prompt,
  fetch,

  get runId(): string {
    return contextHere().session.welcome?.runId ?? process.env.CHIDORI_RUN_ID ?? "";
  },

  /** Inside a tool: a key that is the same on every attempt of this call, and for no other call. */
  get idempotencyKey(): string {
    const key = contextHere().scope.idempotencyKey;
    if (!key) throw new ChidoriError("there is an idempotency key only inside a tool");
    return key;
  },

  /** Aborted when this step or tool is cancelled, or the run stops. Give it to local work that takes long. */
  get abortSignal(): AbortSignal {
    return contextHere().scope.controller.signal;
  },

  /** As `Math.random`, but it repeats on replay. Each step and tool has a sequence of its own. */
  random(): number {
    const { session, scope } = contextHere();
    if (!session.welcome) throw new ChidoriError("the run's seed is not known yet; use run(main)");
    return scope.random();
  },

  /** A stand-in for a secret that the daemon holds, which it fills into a request's headers or query. */
  secret(name: string): string {
    return `__secret_${name}__`;
  },

  /** Note a message in the journal. Adding or removing one never breaks replay. */
  log(message: string, data?: unknown): void {
    note("log", { message: String(message), data });
  },

  /** Name a point in the run. */
  mark(label: string, data?: unknown): void {
    note("mark", { label: String(label), data });
  },

  /**
   * Run `fn(...args)` once and record its result. It must be safe to repeat, since a crash repeats it.
   * The name and `args` are compared on replay.
   */
  step<A extends unknown[], R>(
    named: string | ({ name: string } & Keyed),
    fn: (...args: A) => R,
    ...args: A
  ): Promise<Recorded<Awaited<R>>> {
    return calling((caller) => {
      const { name, key } = typeof named === "string" ? { name: named, key: undefined } : named;
      if (typeof fn !== "function") {
        throw new InvalidCall(`"${name}" needs a function, not its result: write step(name, fn, ...args)`);
      }
      const work = () => withoutMutation(name, args, () => fn(...args));
      return caller.run(caller.message("step", { name, args }, key), name, work);
    });
  },

  /** One turn of a conversation. It runs no tool. */
  respond(messages: Messages, options: RespondOptions = {}): Promise<Reply> {
    return calling((caller) => respond(caller, messages, options));
  },

  /** As `respond`, in deltas as they arrive. Replay gives the same deltas. */
  stream(messages: Messages, options: RespondOptions = {}): ReplyStream {
    const caller = new Caller();
    return new ReplyStream(caller, turn(caller, messages, options, true));
  },

  /** If a crash interrupts a request that is not a GET, HEAD or OPTIONS, the run pauses, unless it is `idempotent`. */
  http(method: string, url: string | URL, options: HttpOptions = {}): Promise<HttpResponse> {
    return calling((caller) => request(caller, httpMessage(caller, method, String(url), options)));
  },

  /** Ask a person. */
  input(question: string, options: InputOptions = {}): Promise<string> {
    return calling((caller) => {
      const { choices, default: fallback, details, timeoutMs, key, ...others } = options;
      refuseUnknown(others);
      const args = { prompt: question, choices, default: fallback, details, timeout: seconds(timeoutMs) };
      return caller.call("input", args, key);
    });
  },

  /** A timer that keeps its time across crashes. A long one holds no process. */
  sleep(durationMs: number, { key }: Keyed = {}): Promise<void> {
    return calling((caller) => caller.call("sleep", { seconds: seconds(durationMs) }, key));
  },

  /** A recorded deadline. When it passes, the calls that `work` has open are cancelled, and this throws `TimeoutError`. */
  timeout<T>(durationMs: number, work: (signal: AbortSignal) => T): Promise<Awaited<T>> {
    return calling(async (caller): Promise<Awaited<T>> => {
      const deadline = caller.issue(caller.message("timeout", { seconds: seconds(durationMs) }));
      const controller = new AbortController();
      let isInside = true;
      const passed = deadline.outcome.promise.then(resultOf<never>).catch((error) => {
        if (isInside) controller.abort(error);
        throw error;
      });
      passed.catch(() => {});
      try {
        return await Promise.race([chidori.withSignal(controller.signal, () => work(controller.signal)), passed]);
      } finally {
        isInside = false;
        caller.session.cancel(deadline);
      }
    });
  },

  /** Run `work`. When `signal` aborts, the calls that it has open are cancelled and throw the signal's reason. */
  withSignal<T>(signal: AbortSignal, work: () => T): T {
    const { session, scope, signals } = contextHere();
    return new AgentContext(session, scope, [...signals, signal]).run(work);
  },

  /** The time, recorded. */
  now({ key }: Keyed = {}): Promise<Date> {
    return calling(async (caller) => new Date(await caller.call<string>("now", {}, key)));
  },

  /** A random UUID, recorded. */
  uuid({ key }: Keyed = {}): Promise<string> {
    return calling((caller) => caller.call("uuid", {}, key));
  },

  /**
   * The oldest signal with one of these names, or null after `timeoutMs`.
   * With an actor as `sender` it takes only that one's, and throws `Stranded` once that has ended.
   */
  waitSignal<T = unknown>(
    names: Names,
    options: Keyed & { timeoutMs?: number; sender?: ActorRef } = {},
  ): Promise<Signal<T> | null> {
    return calling((caller) => {
      const { timeoutMs, sender, key, ...others } = options;
      refuseUnknown(others);
      return caller.call(
        "wait_signal",
        { names: [names].flat(), timeout: seconds(timeoutMs), sender: idOf(sender) },
        key,
      );
    });
  },

  /** As `waitSignal`, but null at once if there is none. */
  pollSignal<T = unknown>(names: Names, { key }: Keyed = {}): Promise<Signal<T> | null> {
    return calling((caller) => caller.call("poll_signal", { names: [names].flat() }, key));
  },

  /** Render Jinja, inline or from a file of the run's source. An undefined variable is a `TemplateError`. */
  template(sourceOrPath: string | URL, vars?: Record<string, unknown>): Promise<string> {
    return calling((caller) => caller.call("template", { ...templateArguments(caller, sourceOrPath), vars }));
  },

  /** Have the daemon run an MCP tool: `server.tool`, or the tool's own name if no other has it. */
  callTool<T = unknown>(name: string, args: Record<string, unknown> = {}, { key }: Keyed = {}): Promise<T> {
    return calling((caller) => caller.call("call_tool", { name, args }, key));
  },

  /** The tools of these MCP servers, or of all. */
  listTools(...names: string[]): Promise<ToolDescription[]> {
    return calling((caller) => listTools(caller, names));
  },

  /** Run another agent's file under this call. Gives its output, or throws its error. */
  callAgent<T = unknown>(source: string | URL, input?: unknown, options: ChildOptions = {}): Promise<T> {
    return calling((caller) => startChild(caller, "call_agent", source, input, options));
  },

  /** Run each variant's `source` on its `input`, in a process of its own, from the workspace as it is now. */
  branch<T = unknown>(
    variants: readonly Variant[],
    options: Keyed & { concurrency?: number } = {},
  ): Promise<BranchOutcome<T>[]> {
    return calling((caller) => fanOut(caller, variants, options));
  },
};

function note(name: string, args: object): void {
  const caller = new Caller();
  caller.session.note(caller.scope, caller.message(name, args));
}
