/** Puts a retry policy into a call. The daemon applies it; only the choice of errors by their class is made here. */

import { create } from "@bufbuild/protobuf";
import { HttpError, InvalidCall, TimeoutError } from "../errors.js";
import { RetryPolicySchema } from "../gen/chidori_proto/v1/host_call_pb.js";
import type { Call } from "../runtime/messages.js";
import { refuseUnknown, seconds } from "./options.js";

type ErrorClass = abstract new (...args: never[]) => Error;

/**
 * A retry policy for a step, a tool, `http` or `exec`.
 *
 * Every attempt is recorded, so a crash does not start the count again, and a long wait holds no process. The caller
 * gets the outcome of the last attempt. Replay does not compare the policy, so you may change it at any time.
 */
export interface Retry {
  /** The most attempts to make, counting the first. 5 by default. */
  attempts?: number;
  /** How long to wait after the first failure, 1,000 by default. */
  backoffMs?: number;
  /** Each wait is this many times as long as the one before. 2 by default. */
  factor?: number;
  /** The longest wait, 100 times `backoffMs` by default. */
  maxBackoffMs?: number;
  /**
   * What to retry: a list of error classes, HTTP statuses or exit codes. For a step or tool, it may instead be a
   * function that is given the error. By default any error of a step or tool is retried, as is a request's passing
   * failure, and a command that fails or times out.
   */
  on?: readonly (ErrorClass | number)[] | ((error: unknown) => boolean);
}

/** The option of the calls that can be retried. */
export interface Retried {
  /** Has the daemon attempt the call again if it fails. */
  retry?: Retry;
}

/** For each call that the daemon performs, this is the one failure that is worth another attempt. */
const RETRIED_FAILURES: Record<string, [ErrorClass, string] | undefined> = {
  http: [HttpError, "chidori.HttpError"],
  exec: [TimeoutError, "chidori.Timeout"],
};

/** Returns the call, with the policy added if there is one. */
export function withRetry(call: Call, retry: Retry | undefined): Call {
  if (retry === undefined) return call;
  if (typeof retry !== "object" || retry === null) throw new InvalidCall("retry must be an object: { attempts: 5 }");
  const { attempts, backoffMs, factor, maxBackoffMs, on, ...others } = retry;
  refuseUnknown(others);
  if (attempts !== undefined && !Number.isSafeInteger(attempts)) {
    throw new InvalidCall(`retry: attempts must be a whole number, not ${attempts}`);
  }
  if (factor !== undefined && typeof factor !== "number") throw new InvalidCall("retry: factor must be a number");
  const { codes, errors, isRetried } = choose(call.function, on);
  const policy = create(RetryPolicySchema, {
    attempts: attempts === undefined ? undefined : BigInt(attempts),
    backoffS: seconds(backoffMs),
    factor,
    maxBackoffS: seconds(maxBackoffMs),
    codes,
    errors,
    agentChooses: isRetried !== undefined,
  });
  return { ...call, retry: policy, isRetried };
}

function choose(name: string, on: Retry["on"]): { codes?: number[]; errors?: string[]; isRetried?: Call["isRetried"] } {
  if (on === undefined) return {};
  const failure = RETRIED_FAILURES[name];
  if (typeof on === "function" && !isErrorClass(on)) {
    if (failure) throw new InvalidCall(`retry: ${name} takes no function as "on"; list the statuses or codes to retry`);
    return { isRetried: on };
  }
  const items: unknown[] = [on].flat();
  const codes = items.filter((item): item is number => Number.isInteger(item) && Math.abs(Number(item)) < 2 ** 31);
  const classes = items.filter(isErrorClass);
  if (!items.length || codes.length + classes.length < items.length) {
    throw new InvalidCall('retry: "on" must list error classes, HTTP statuses or exit codes');
  }
  if (!failure) return { codes, isRetried: (error) => classes.some((each) => error instanceof each) };
  const [thrown, type] = failure;
  const unrelated = classes.find((each) => each !== thrown && !(thrown.prototype instanceof each));
  if (unrelated) throw new InvalidCall(`retry: ${name} is never retried for ${unrelated.name}; name ${thrown.name}`);
  return { codes, errors: classes.length ? [type] : [] };
}

function isErrorClass(value: unknown): value is ErrorClass {
  return value === Error || (typeof value === "function" && value.prototype instanceof Error);
}
