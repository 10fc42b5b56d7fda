/**
 * Errors as the journal keeps them, and back.
 *
 * Live code gets the rebuilt error too, never the original, so that live and replay cannot differ.
 */

import { create } from "@bufbuild/protobuf";
import * as errors from "./errors.js";
import { type Failure, FailureSchema } from "./gen/chidori_proto/v1/common_pb.js";
import type { Sites } from "./sites.js";
import { decode, encode, isRecord } from "./values.js";

type ErrorClass = new (message: string) => Error;

const DATA_LIMITS = { valueBytes: 2 ** 18, nesting: 50 };
const TEXT_CHARACTERS = 2 ** 18;
const OWN_FIELDS = new Set(["name", "message", "stack", "__proto__"]);

const CLASSES = new Map<string, ErrorClass>([
  ["chidori.InvalidCall", errors.InvalidCall],
  ["chidori.InvalidValue", errors.InvalidValue],
  ["chidori.ProviderError", errors.ProviderError],
  ["chidori.Denied", errors.Denied],
  ["chidori.HttpError", errors.HttpError],
  ["chidori.Stranded", errors.Stranded],
  ["chidori.TemplateError", errors.TemplateError],
  ["chidori.ToolError", errors.ToolError],
  ["chidori.Rejected", errors.Rejected],
  ["chidori.RangeExceeded", errors.RangeExceeded],
  ["chidori.Timeout", errors.TimeoutError],
  ["chidori.FileNotFound", errors.FileNotFoundError],
  ["chidori.FileError", errors.FileError],
  ...[Error, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError, errors.ReplyError].map(
    (kind): [string, ErrorClass] => [kind.name, kind],
  ),
]);
const TYPES = new Map<unknown, string>([...CLASSES].map(([type, kind]) => [kind, type]));

/** The seq of the failed call that each error came from. */
const origins = new WeakMap<object, bigint>();

export function withOrigin<T extends Error>(error: T, seq: bigint): T {
  if (seq) origins.set(error, seq);
  return error;
}

/** The first of the failed calls that led to this error, or 0. */
export function causeSeq(error: unknown): bigint {
  const chain = new Set([error]);
  let first = 0n;
  for (const each of chain) {
    if (!(each instanceof Error)) continue;
    const seq = origins.get(each);
    if (seq && (!first || seq < first)) first = seq;
    for (const other of [each.cause, ...(each instanceof AggregateError ? each.errors : [])]) chain.add(other);
  }
  return first;
}

export function toFailure(thrown: unknown, sites: Sites): Failure {
  if (!(thrown instanceof Error)) {
    const message = typeof thrown === "object" ? (dataOf(thrown)?.toString() ?? "an object") : String(thrown);
    return create(FailureSchema, { type: "Error", message: text(message) });
  }
  const properties = Object.entries(thrown).filter(([name, item]) => !OWN_FIELDS.has(name) && dataOf(item));
  const causes = thrown.cause instanceof Error ? `\ncaused by ${thrown.cause.stack}` : "";
  return create(FailureSchema, {
    type: text(typeOf(thrown)),
    message: text(thrown.message),
    data: dataOf(Object.fromEntries(properties)),
    traceback: text(`${thrown.stack ?? ""}${causes}`),
    site: sites.in(thrown.stack ?? ""),
  });
}

export function toError(failure: Failure, seq = 0n): Error {
  const error = new (CLASSES.get(failure.type) ?? errors.RecordedError)(failure.message);
  if (error instanceof errors.RecordedError) {
    error.type = failure.type;
    error.name = failure.type.replace(/^.*:|^chidori\./, "");
  }
  const data = decode(failure.data);
  const properties = Object.entries(isRecord(data) ? data : {}).filter(([name]) => !OWN_FIELDS.has(name));
  Object.assign(error, Object.fromEntries(properties));
  if (error instanceof errors.RecordedError) recordedTypes.set(error, failure.type);
  if (failure.traceback) error.stack = `${failure.traceback}\n    recorded${seq ? ` at seq ${seq}` : ""}`;
  return withOrigin(error, seq);
}

// Kept apart from `RecordedError.type`, which gives way to a property of that name on the original.
const recordedTypes = new WeakMap<Error, string>();

function typeOf(error: Error): string {
  const known = recordedTypes.get(error) ?? (error.name === error.constructor.name && TYPES.get(error.constructor));
  return known || (error.name === "Error" ? error.constructor.name : error.name) || "Error";
}

function text(value: unknown): string {
  return String(value).slice(0, TEXT_CHARACTERS).toWellFormed();
}

function dataOf(value: unknown): Buffer | undefined {
  try {
    return encode(value, "", DATA_LIMITS, true);
  } catch {
    return undefined;
  }
}
