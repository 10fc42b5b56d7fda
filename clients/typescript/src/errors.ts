/** The SDK's errors, and which one each of the daemon's refusals becomes. */

import { Reason } from "./gen/chidori_proto/v1/common_pb.js";
import type { Closed } from "./gen/chidori_proto/v1/host_call_pb.js";

/** The base of every error that the SDK throws of its own accord. */
export class ChidoriError extends Error {
  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    Object.defineProperty(this, "name", { value: new.target.name, writable: true, configurable: true });
  }
}

/** A call or request is malformed or past a limit. Nothing was recorded. */
export class InvalidCall extends ChidoriError {}
/** The journal cannot hold a value exactly. */
export class InvalidValue extends ChidoriError {}
/** A model could not be asked. `status` is the HTTP status, or 0 if there was none. */
export class ProviderError extends ChidoriError {
  status = 0;
}
/** A request got no whole response, or `throwForStatus` met an error's `status`. */
export class HttpError extends ChidoriError {
  status = 0;
}
/** A model refused, was cut off, or gave a reply that does not fit. `text` is what it said. */
export class ReplyError extends ChidoriError {
  text = "";
}
/** An operator failed a call that was in doubt. */
export class Rejected extends ChidoriError {}
/** Policy or a person did not allow a call. It had no effect. */
export class Denied extends ChidoriError {}
/** Nothing can end this wait any more. */
export class Stranded extends ChidoriError {}
/** A template is malformed, or uses a variable that it was not given. */
export class TemplateError extends ChidoriError {}
/** An MCP tool failed, or its server did. */
export class ToolError extends ChidoriError {}
/** A branch made more calls than its range of seqs holds. */
export class RangeExceeded extends ChidoriError {}
/** A recorded deadline passed. */
export class TimeoutError extends ChidoriError {}
/** The workspace could not do what was asked. */
export class FileError extends ChidoriError {}
/** The workspace has no such file. */
export class FileNotFoundError extends FileError {}
/** A recorded error of any other class. It has that error's `name` and properties; `type` is as recorded. */
export class RecordedError extends ChidoriError {
  type = "";
}
/** The run id is taken by a run with other input. */
export class Conflict extends ChidoriError {}
/** Another process is running this run. */
export class LeaseHeld extends ChidoriError {}

/** This process may not go on with the run. Catching it does not help: every later call throws it too. */
export class RunStopped extends ChidoriError {}
/** The lease lapsed or was taken over. */
export class LeaseLost extends RunStopped {}
/** Someone cancelled the run. */
export class RunCancelled extends RunStopped {}
/** The daemon cannot be reached or started. */
export class DaemonUnavailable extends RunStopped {}
/** The agent's calls differ from the journal. The run is parked, and the right code resumes it. */
export class Diverged extends RunStopped {
  kind = "";
  seq = 0;
}
/** The run only waits, so its process is not needed. */
export class Parked extends RunStopped {}

const BY_REASON: Partial<Record<Reason, typeof ChidoriError>> = {
  [Reason.INVALID]: InvalidCall,
  [Reason.CONFLICT]: Conflict,
  [Reason.LEASE_HELD]: LeaseHeld,
  [Reason.LEASE_LOST]: LeaseLost,
  [Reason.CANCELLED]: RunCancelled,
  [Reason.DIVERGED]: Diverged,
  [Reason.PARKED]: Parked,
};

export function fromReason(reason: Reason, message: string): ChidoriError {
  return new (BY_REASON[reason] ?? ChidoriError)(message);
}

export function fromClosed({ reason, message, divergence }: Closed): RunStopped {
  const error = fromReason(reason, message);
  if (error instanceof Diverged && divergence) {
    error.kind = divergence.kind;
    error.seq = Number(divergence.seq);
  }
  return error instanceof RunStopped ? error : new RunStopped(message);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
