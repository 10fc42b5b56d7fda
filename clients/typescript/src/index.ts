/** The TypeScript SDK of chidorid. */

export { chidori, type InputOptions, type Signal } from "./api.js";
export type { Actor, ActorState, BranchOutcome, ChildOptions, SpawnOptions, Variant } from "./children.js";
export { Client, type ServeOptions } from "./client.js";
export { run } from "./entry.js";
export {
  ChidoriError,
  Conflict,
  DaemonUnavailable,
  Denied,
  Diverged,
  FileError,
  FileNotFoundError,
  HttpError,
  InvalidCall,
  InvalidValue,
  LeaseHeld,
  LeaseLost,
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
} from "./errors.js";
export type { HttpOptions, HttpResponse } from "./http.js";
export type { PromptOptions, ReplyStream, RespondOptions } from "./prompts.js";
export type { Block, Delta, Message, Reply, ToolCall, Usage } from "./replies.js";
export type { JsonSchema } from "./schemas.js";
export type { RunOptions } from "./starting.js";
export { defineTool, type Tool, type ToolDescription } from "./tools.js";
