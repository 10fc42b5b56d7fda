/** The `chidori` object, through which an agent makes every call to the daemon. */

import type { StandardSchemaV1 } from "@standard-schema/spec";
import type { Recorded } from "./codec/values.js";
import { Caller, contextHere, resultOf, withCaller } from "./effects/caller.js";
import {
  type ActorRef,
  actors,
  type BranchOutcome,
  type ChildOptions,
  idOf,
  runBranches,
  startChild,
  type Variant,
} from "./effects/children.js";
import { type CommandResult, type ExecOptions, runCommand } from "./effects/commands.js";
import { fetch } from "./effects/fetch.js";
import { type HttpOptions, type HttpResponse, httpMessage, request } from "./effects/http.js";
import { withoutMutation } from "./effects/mutations.js";
import { type Keyed, refuseUnknown, seconds } from "./effects/options.js";
import {
  type Messages,
  type PromptOptions,
  promptMessage,
  ReplyStream,
  type RespondOptions,
  respond,
  runToolLoop,
  type Shaped,
} from "./effects/prompts.js";
import type { Reply } from "./effects/replies.js";
import { type Retried, withRetry } from "./effects/retries.js";
import type { JsonSchema } from "./effects/schemas.js";
import { type RunOutcome, reply, type Signal, takeSignal, waitRun } from "./effects/signals.js";
import { memory, workspace } from "./effects/storage.js";
import { templateArguments } from "./effects/templates.js";
import { listTools, type ToolDescription } from "./effects/tools.js";
import { ChidoriError, InvalidCall } from "./errors.js";
import { AgentContext } from "./runtime/context.js";

/** The options of `chidori.input`. */
export interface InputOptions extends Keyed {
  /** The answers that the person may choose from. By default any text is accepted. */
  choices?: readonly string[];
  /** The answer to use if `timeoutMs` passes. */
  default?: string;
  /** Any JSON value to show with the question, such as the draft to approve. */
  details?: unknown;
  /** How long to wait. After that the answer is `default`, or the call throws `TimeoutError` if there is none. */
  timeoutMs?: number;
}

type Names = string | readonly string[];

/**
 * Asks a model, and returns its reply parsed and checked by a Standard Schema validator, such as Zod's. With `tools`,
 * it runs the whole tool loop first.
 *
 * @throws {ReplyError} If the model refuses, is cut off, or gives a reply that does not fit the schema.
 */
function prompt<S extends StandardSchemaV1>(
  text: string,
  options: PromptOptions & { schema: S; jsonSchema?: JsonSchema },
): Promise<StandardSchemaV1.InferOutput<S>>;
/**
 * Asks a model, and returns its reply parsed and checked against a JSON Schema. With `tools`, it runs the whole tool
 * loop first.
 *
 * @throws {ReplyError} If the model refuses, is cut off, or gives a reply that does not fit the schema.
 */
function prompt<T = unknown>(text: string, options: PromptOptions & { schema: JsonSchema }): Promise<T>;
/**
 * Asks a model, and returns the text of its reply. With `tools`, it runs the whole tool loop, and each turn and each
 * tool is recorded.
 *
 * @throws {ProviderError} If the model cannot be asked.
 * @throws {ReplyError} If the model refuses, is cut off, or still wants tools after `maxTurns`.
 */
function prompt(text: string, options?: PromptOptions): Promise<string>;
function prompt(text: string, options: PromptOptions & Shaped = {}): Promise<unknown> {
  return withCaller((caller) => runToolLoop(caller, text, options));
}

/**
 * Everything that an agent can ask of the daemon. Each call is recorded, and returns the same result on replay.
 *
 * It works only in code that an agent runs: under `run(main)`, under a `Client`, or in a script that `chidorictl run`
 * started. A call is made when its method is called, whether or not the promise is awaited.
 */
export const chidori = {
  workspace,
  memory,
  actors,
  prompt,
  fetch,

  /** The id of the current run. */
  get runId(): string {
    return contextHere().session.openResponse?.runId ?? process.env.CHIDORI_RUN_ID ?? "";
  },

  /**
   * A key that is the same on every attempt of the current tool call, and differs for every other call. Send it to the
   * service that the tool calls, so that a repeat has no second effect. Reading it outside a tool throws.
   */
  get idempotencyKey(): string {
    const key = contextHere().scope.idempotencyKey;
    if (!key) throw new ChidoriError("there is an idempotency key only inside a tool");
    return key;
  },

  /** Which attempt of the current step or tool this is, counting from 1. Only a `retry` makes it rise. */
  get attempt(): number {
    return contextHere().scope.attempt;
  },

  /** A signal that aborts when the current step or tool is cancelled, or the run stops. Pass it to slow local work. */
  get abortSignal(): AbortSignal {
    return contextHere().scope.controller.signal;
  },

  /**
   * Returns a number in [0, 1), as `Math.random` does, but repeats on replay. Each step and tool has its own sequence.
   */
  random(): number {
    const { session, scope } = contextHere();
    if (!session.openResponse) throw new ChidoriError("the run's seed is not known yet; use run(main)");
    return scope.random();
  },

  /**
   * Returns a placeholder for a secret that the daemon holds. Put it in a request's headers or query, and the daemon
   * fills in the value. The agent never sees the secret.
   */
  secret(name: string): string {
    return `__secret_${name}__`;
  },

  /** Writes a message, and optional data, to the journal. Adding or removing such a call never breaks replay. */
  log(message: string, data?: unknown): void {
    note("log", { message: String(message), data });
  },

  /** Writes a label to the journal, to name this point of the run. Adding or removing one never breaks replay. */
  mark(label: string, data?: unknown): void {
    note("mark", { label: String(label), data });
  },

  /**
   * Runs `fn(...args)` once and records its result. Replay returns that result without running `fn`.
   *
   * `fn` must be safe to repeat, because it runs again if a crash interrupts it. For a side effect, use `defineTool`.
   *
   * @param named The step's name, or `{ name, key, retry }`. Replay compares the name and `args` with the recorded ones.
   * @throws {InvalidValue} If the result cannot be recorded, or `fn` changes an argument.
   * @example
   * const text = await chidori.step("load", (path) => readFile(path, "utf8"), "notes.md");
   */
  step<A extends unknown[], R>(
    named: string | ({ name: string } & Keyed & Retried),
    fn: (...args: A) => R,
    ...args: A
  ): Promise<Recorded<Awaited<R>>> {
    return withCaller((caller) => {
      const { name, key, retry }: Exclude<typeof named, string> = typeof named === "string" ? { name: named } : named;
      if (typeof fn !== "function") {
        throw new InvalidCall(`"${name}" needs a function, not its result: write step(name, fn, ...args)`);
      }
      const work = () => withoutMutation(name, args, () => fn(...args));
      return caller.run(withRetry(caller.message("step", { name, args }, key), retry), name, work);
    });
  },

  /** Asks a model for one turn of a conversation. Any tool calls are returned in the reply, and are not run. */
  respond(messages: Messages, options: RespondOptions = {}): Promise<Reply> {
    return withCaller((caller) => respond(caller, messages, options));
  },

  /**
   * Asks a model for one turn, as `respond` does, and yields the reply in deltas as they arrive. Replay yields the same
   * deltas. The request is sent when iteration begins.
   */
  stream(messages: Messages, options: RespondOptions = {}): ReplyStream {
    const caller = new Caller();
    return new ReplyStream(caller, promptMessage(caller, messages, options, true));
  },

  /**
   * Has the daemon send an HTTP request, and returns the recorded response, whatever its status.
   *
   * If a crash interrupts a request that is not a GET, HEAD or OPTIONS, the run pauses until a person says whether it
   * happened. Set `idempotent` to have it sent again instead.
   *
   * @throws {HttpError} If no whole response arrives.
   */
  http(method: string, url: string | URL, options: HttpOptions = {}): Promise<HttpResponse> {
    return withCaller((caller) => request(caller, httpMessage(caller, method, String(url), options)));
  },

  /**
   * Runs a command in a sandbox, on the run's workspace: a line for `/bin/sh`, or a program and its arguments.
   *
   * The files that the command changes are committed together with its result. An exit code other than 0 is part of the
   * result, and throws nothing.
   *
   * @throws {TimeoutError} If `timeoutMs` passes. The command is killed with all its processes.
   * @throws {LimitExceeded} If the command goes past one of the run's limits.
   * @throws {FileError} If the workspace cannot be used as asked.
   */
  exec(command: string | readonly string[], options: ExecOptions = {}): Promise<CommandResult> {
    return withCaller((caller) => runCommand(caller, command, options));
  },

  /** Asks a person, and returns the answer that they give with `chidorictl answer`. The wait survives crashes. */
  input(question: string, options: InputOptions = {}): Promise<string> {
    return withCaller((caller) => {
      const { choices, default: fallback, details, timeoutMs, key, ...others } = options;
      refuseUnknown(others);
      const args = { prompt: question, choices, default: fallback, details, timeout: seconds(timeoutMs) };
      return caller.call("input", args, key);
    });
  },

  /** Waits for `durationMs`. The timer keeps its deadline across crashes, and a long wait holds no process. */
  sleep(durationMs: number, { key }: Keyed = {}): Promise<void> {
    return withCaller((caller) => caller.call("sleep", { seconds: seconds(durationMs) }, key));
  },

  /**
   * Runs `work` under a recorded deadline, which passes at the same point on replay, or not at all.
   *
   * @throws {TimeoutError} When the deadline passes. The calls that `work` has open are cancelled, and its `signal`
   * aborts.
   */
  timeout<T>(durationMs: number, work: (signal: AbortSignal) => T): Promise<Awaited<T>> {
    return withCaller(async (caller): Promise<Awaited<T>> => {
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

  /** Runs `work`. When `signal` aborts, the calls that `work` has open are cancelled, and throw the signal's reason. */
  withSignal<T>(signal: AbortSignal, work: () => T): T {
    const { session, scope, signals } = contextHere();
    return new AgentContext(session, scope, [...signals, signal]).run(work);
  },

  /**
   * Sets labels of this run, which children and forks that start later inherit. The value null removes a label.
   *
   * @throws {InvalidCall} If a label is over a limit, or holds a secret.
   */
  label(labels: Record<string, string | number | boolean | null>): Promise<void> {
    return withCaller((caller) => caller.call("label", { labels }));
  },

  /** Returns the current time. Replay returns the recorded time. */
  now({ key }: Keyed = {}): Promise<Date> {
    return withCaller(async (caller) => new Date(await caller.call<string>("now", {}, key)));
  },

  /** Returns a random UUID. Replay returns the recorded one. */
  uuid({ key }: Keyed = {}): Promise<string> {
    return withCaller((caller) => caller.call("uuid", {}, key));
  },

  /**
   * Returns whether to take the new path of a change that would not replay older runs.
   *
   * It is false while a journal is replayed that was made without this call. Otherwise it is true, and is recorded.
   * Each call is decided by itself, so a loop takes the old path for its recorded turns and the new one from then on.
   */
  patched(name: string, { key }: Keyed = {}): Promise<boolean> {
    return withCaller((caller) => {
      return caller.call("patched", { name, occurrence: caller.scope.countPatch(name, key) }, key);
    });
  },

  /**
   * Takes the oldest signal that has one of these names from the run's mailbox, waiting for one if need be. Returns
   * null if `timeoutMs` passes first.
   *
   * With an actor as `sender`, it takes only that actor's signals, and throws `Stranded` once the actor has ended.
   */
  waitSignal<T = unknown>(
    names: Names,
    options: Keyed & { timeoutMs?: number; sender?: ActorRef } = {},
  ): Promise<Signal<T> | null> {
    return withCaller((caller) => {
      const { timeoutMs, sender, key, ...others } = options;
      refuseUnknown(others);
      return takeSignal<T>(
        caller,
        "wait_signal",
        { names: [names].flat(), timeout: seconds(timeoutMs), sender: idOf(sender) },
        key,
      );
    });
  },

  /** Takes a signal as `waitSignal` does, but returns null at once if the mailbox has none. */
  pollSignal<T = unknown>(names: Names, { key }: Keyed = {}): Promise<Signal<T> | null> {
    return withCaller((caller) => takeSignal<T>(caller, "poll_signal", { names: [names].flat() }, key));
  },

  /** Replies to the signal whose `replyTo` is `to`. Use it where only that id is left, as after `continueWith`. */
  reply(to: string | null, value?: unknown): Promise<boolean> {
    return reply(to, value);
  },

  /**
   * Waits until the run `id` has finished, and returns how it ended. Its failure is in the result, and is not thrown.
   *
   * @throws {NotFound} If there is no such run.
   * @throws {TimeoutError} If it had not finished after `timeoutMs`.
   * @throws {Stranded} If it cannot finish before this run does.
   */
  waitRun<T = unknown>(id: string, options: { timeoutMs?: number } = {}): Promise<RunOutcome<T>> {
    return waitRun(id, options);
  },

  /**
   * Starts `main` again with `input` and a fresh journal, on the newest code. The promise never resolves.
   *
   * The run keeps its id, its unread signals, its labels, its files and its budget. Its actors are stopped.
   *
   * @throws {InvalidCall} If another call is still open, or this one is made inside a step, a tool or a branch.
   */
  continueWith(input: unknown = {}): Promise<never> {
    return withCaller((caller) => {
      // The daemon cannot tell whether the agent has seen the outcome of another call, such as a signal that it took.
      const open = caller.scope.number ? undefined : caller.session.awaitedFunction;
      if (open) throw new InvalidCall(`a call of ${open} is still open; await or cancel it before continueWith`);
      return caller.call<never>("continue_with", { input });
    });
  },

  /**
   * Renders a Jinja template, given as text or as the path of a file in the run's source.
   *
   * @throws {TemplateError} If the template is malformed, or uses a variable that is not in `vars`.
   */
  template(sourceOrPath: string | URL, vars?: Record<string, unknown>): Promise<string> {
    return withCaller((caller) => caller.call("template", { ...templateArguments(caller, sourceOrPath), vars }));
  },

  /**
   * Has the daemon run an MCP tool, and returns its result.
   *
   * @param name `server.tool`, or the tool's own name if no other server has such a tool.
   * @throws {ToolError} If the tool or its server fails.
   */
  callTool<T = unknown>(name: string, args: Record<string, unknown> = {}, { key }: Keyed = {}): Promise<T> {
    return withCaller((caller) => caller.call("call_tool", { name, args }, key));
  },

  /** Lists the tools of the named MCP servers, or of all servers if none is named. */
  listTools(...names: string[]): Promise<ToolDescription[]> {
    return withCaller((caller) => listTools(caller, names));
  },

  /**
   * Runs another agent's file, in any language, as a sub-agent. Returns its output, or throws its error.
   *
   * @param source The agent's file. A relative path starts from the working folder.
   */
  callAgent<T = unknown>(source: string | URL, input?: unknown, options: ChildOptions = {}): Promise<T> {
    return withCaller((caller) => startChild(caller, "call_agent", source, input, options));
  },

  /**
   * Runs each variant's `source` on its `input`, in a process of its own, with a copy of the workspace as it is now.
   * Returns the outcomes in the order of the variants. `concurrency` variants run at a time, by default 1.
   */
  branch<T = unknown>(
    variants: readonly Variant[],
    options: Keyed & { concurrency?: number } = {},
  ): Promise<BranchOutcome<T>[]> {
    return withCaller((caller) => runBranches(caller, variants, options));
  },
};

/** Sends a `log` or a `mark`. These calls get no outcome. */
function note(name: string, args: object): void {
  const caller = new Caller();
  caller.session.note(caller.scope, caller.message(name, args));
}
