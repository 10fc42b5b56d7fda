/** The SDK's error classes, and the class that each of the daemon's refusals becomes. */

import { Reason } from "./gen/chidori_proto/v1/common_pb.js";
import type { Closed } from "./gen/chidori_proto/v1/host_call_pb.js";

/** The base class of every error that the SDK itself throws. */
export class ChidoriError extends Error {
  constructor(message: string, options?: ErrorOptions) {
    super(message, options);
    Object.defineProperty(this, "name", { value: new.target.name, writable: true, configurable: true });
  }
}

/** A call or request is malformed, or exceeds a limit. Nothing was recorded. */
export class InvalidCall extends ChidoriError {}
/** A value cannot be recorded exactly, or a step or tool changed its arguments. The message names the part. */
export class InvalidValue extends ChidoriError {}
/** A model's provider could not be reached, or answered with an error. */
export class ProviderError extends ChidoriError {
  /** The HTTP status, or 0 if there was none. */
  status = 0;
}
/** An HTTP request got no whole response, or `throwForStatus` found an error status. */
export class HttpError extends ChidoriError {
  /** The HTTP status, or 0 if there was none. */
  status = 0;
}
/** A model refused, was cut off, or gave a reply that does not fit the schema. */
export class ReplyError extends ChidoriError {
  /** The text of the model's reply. */
  text = "";
}
/** A crash left the call in doubt, and a person chose to fail it. */
export class Rejected extends ChidoriError {}
/** The policy or a person did not allow a call. The call had no effect. */
export class Denied extends ChidoriError {}
/** A wait can never end, for example because the actor that it waits for has ended. */
export class Stranded extends ChidoriError {}
/** A template is malformed, or uses a variable that it was not given. */
export class TemplateError extends ChidoriError {}
/** An MCP tool failed, or its server did. */
export class ToolError extends ChidoriError {}
/** A branch made more calls than the range of seqs reserved for it holds. */
export class RangeExceeded extends ChidoriError {}
/** A command went past one of the run's limits, such as the one on disk space. */
export class LimitExceeded extends ChidoriError {}
/** A recorded deadline passed, such as that of `chidori.timeout`. */
export class TimeoutError extends ChidoriError {}
/** A workspace operation failed. */
export class FileError extends ChidoriError {}
/** The workspace has no such file. */
export class FileNotFoundError extends FileError {}
/**
 * An error of any other class, rebuilt from the journal. It has the original's `name`, `message` and properties. If
 * JavaScript threw the original, it also passes `instanceof` for the original's class.
 */
export class RecordedError extends ChidoriError {
  /** The original's type, as the journal has it. */
  type = "";
}
/** The run id is taken by a run with other input, or of another agent. */
export class Conflict extends ChidoriError {}
/** There is no run with that id, or the run lacks what the request names. */
export class NotFound extends ChidoriError {}
/** The run's present state does not allow the request, as when it has finished or was approved already. */
export class WrongState extends ChidoriError {}
/** A queue refused a new run, because it is full or the run's key is in use. Nothing was started. */
export class Busy extends ChidoriError {}
/** A run will not reply to an ask: it has finished, or has taken the signal and continued without replying. */
export class NoReply extends WrongState {}
/** An ask had no reply in time. The run still has the signal. */
export class AskTimeout extends TimeoutError {
  /** Asking again with this key waits for the reply, and sends nothing. */
  key = "";
}
/** The client has no token, or one that is unknown or revoked. */
export class Unauthenticated extends ChidoriError {}
/** The token's role, or the daemon's config, does not allow the request. */
export class Forbidden extends ChidoriError {}
/** Another process is running this run. */
export class LeaseHeld extends ChidoriError {}

/** This process may not continue the run. Catching the error does not help, because the run cannot complete here. */
export class RunStopped extends ChidoriError {}
/** This process's lease on the run expired, or another process took the run over. */
export class LeaseLost extends RunStopped {}
/** Someone cancelled the run. The awaited call throws this, and later calls have a short time in which to clean up. */
export class RunCancelled extends RunStopped {}
/** The daemon cannot be reached or started. */
export class DaemonUnavailable extends RunStopped {}
/** On replay, the agent's calls differ from the journal. The run is kept, and the recorded code can resume it. */
export class Diverged extends RunStopped {
  /** How the calls differ. */
  kind = "";
  /** The seq of the call at which they differ. */
  seq = 0;
}
/** The run is only waiting, so the daemon stops this process. It replays the run when the wait ends. */
export class Parked extends RunStopped {}

const BY_REASON: Partial<Record<Reason, typeof ChidoriError>> = {
  [Reason.INVALID]: InvalidCall,
  [Reason.CONFLICT]: Conflict,
  [Reason.NOT_FOUND]: NotFound,
  [Reason.WRONG_STATE]: WrongState,
  [Reason.BUSY]: Busy,
  [Reason.NO_REPLY]: NoReply,
  [Reason.TIMED_OUT]: AskTimeout,
  [Reason.UNAUTHENTICATED]: Unauthenticated,
  [Reason.FORBIDDEN]: Forbidden,
  [Reason.LEASE_HELD]: LeaseHeld,
  [Reason.LEASE_LOST]: LeaseLost,
  [Reason.CANCELLED]: RunCancelled,
  [Reason.DIVERGED]: Diverged,
  [Reason.PARKED]: Parked,
  [Reason.CONTINUED]: Parked,
};

export function fromReason(reason: Reason, message: string): ChidoriError {
  return new (BY_REASON[reason] ?? ChidoriError)(message);
}

/** Returns the error for the message with which the daemon closed a session. */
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
