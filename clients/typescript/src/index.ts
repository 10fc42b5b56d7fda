/**
 * The TypeScript SDK of chidorid, a daemon that makes AI agents durable.
 *
 * An agent asks for every side effect through `chidori`, and the daemon records each result. After a crash the agent
 * runs again from the top, and its earlier calls return their recorded results. Start an agent with `run`, or with a
 * `Client` from your own program.
 *
 * @packageDocumentation
 */

export { chidori, type InputOptions } from "./api.js";
export { Client, type ServeOptions } from "./client.js";
export type { AskOptions, DeleteOptions, ForkOptions, WatchOptions } from "./control/control.js";
export type { NewRun, RunFilter, SignalOptions, StartOptions, WaitRef } from "./control/requests.js";
export type {
  CallEvent,
  Deletion,
  DeltaEvent,
  RunDetails,
  RunEvent,
  RunInfo,
  RunList,
  RunStatus,
  SignalReceipt,
  StatusEvent,
  Wait,
} from "./control/runs.js";
export type { Actor, ActorState, BranchOutcome, ChildOptions, SpawnOptions, Variant } from "./effects/children.js";
export type { CommandResult, ExecOptions } from "./effects/commands.js";
export type { HttpOptions, HttpResponse } from "./effects/http.js";
export type { PromptOptions, ReplyStream, RespondOptions } from "./effects/prompts.js";
export type { Block, Delta, Message, Reply, ToolCall, Usage } from "./effects/replies.js";
export type { Retry } from "./effects/retries.js";
export type { JsonSchema } from "./effects/schemas.js";
export type { RunOutcome, Signal } from "./effects/signals.js";
export { defineTool, type Tool, type ToolDescription } from "./effects/tools.js";
export { run } from "./entry.js";
export {
  AskTimeout,
  Busy,
  ChidoriError,
  Conflict,
  DaemonUnavailable,
  Denied,
  Diverged,
  FileError,
  FileNotFoundError,
  Forbidden,
  HttpError,
  InvalidCall,
  InvalidValue,
  LeaseHeld,
  LeaseLost,
  LimitExceeded,
  NoReply,
  NotFound,
  ProviderError,
  RangeExceeded,
  RecordedError,
  Rejected,
  ReplyError,
  RunCancelled,
  RunStopped,
  Stranded,
  TemplateError,
  TimeoutError,
  ToolError,
  Unauthenticated,
  WrongState,
} from "./errors.js";
export type { Labels, RunOptions } from "./hosting/start-request.js";
