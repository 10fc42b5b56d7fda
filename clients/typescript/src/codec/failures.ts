/**
 * Converts errors to the failures that the journal stores, and back.
 *
 * Live code also gets the rebuilt error, never the original, so that a live run and its replay cannot differ.
 */

import { create } from "@bufbuild/protobuf";
import * as errors from "../errors.js";
import { type Failure, FailureSchema } from "../gen/chidori_proto/v1/common_pb.js";
import { type ErrorDetails, ErrorReader, ErrorWriter } from "./error-details.js";
import type { Sites } from "./sites.js";
import { decode, encode, isRecord } from "./values.js";

type ErrorClass = new (message: string) => Error;

const DETAILS = "$javascript";
const PLAIN_LIMITS = { valueBytes: 2 ** 18, nesting: 50 };
const DATA_LIMITS = { valueBytes: 1_000_000, nesting: 150 }; // The daemon drops data that is over 1 MiB.
// How many characters of properties to keep. Each is tried in turn, since JSON's escapes can multiply the size.
const PROPERTY_BUDGETS = [600_000, 100_000, 0];
const TEXT_CHARACTERS = 2 ** 18;
const OWN_FIELDS = new Set(["name", "message", "stack", "__proto__"]);

/** The classes that are rebuilt as themselves, by their types in the journal. */
const CLASSES = new Map<string, ErrorClass>([
  ["chidori.InvalidCall", errors.InvalidCall],
  ["chidori.InvalidValue", errors.InvalidValue],
  ["chidori.ProviderError", errors.ProviderError],
  ["chidori.ReplyError", errors.ReplyError],
  ["chidori.Denied", errors.Denied],
  ["chidori.HttpError", errors.HttpError],
  ["chidori.NotFound", errors.NotFound],
  ["chidori.Stranded", errors.Stranded],
  ["chidori.TemplateError", errors.TemplateError],
  ["chidori.ToolError", errors.ToolError],
  ["chidori.Rejected", errors.Rejected],
  ["chidori.RangeExceeded", errors.RangeExceeded],
  ["chidori.LimitExceeded", errors.LimitExceeded],
  ["chidori.RunCancelled", errors.RunCancelled],
  ["chidori.Timeout", errors.TimeoutError],
  ["chidori.FileNotFound", errors.FileNotFoundError],
  ["chidori.FileError", errors.FileError],
  ["DOMException", DOMException],
  ...[Error, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError, errors.ReplyError].map(
    (kind): [string, ErrorClass] => [kind.name, kind],
  ),
]);
const TYPES = new Map<unknown, string>([...CLASSES].map(([type, kind]) => [kind, type]));

/** The seq of the failed call that each error came from. */
const origins = new WeakMap<object, bigint>();

/** Notes that `error` came from the call at `seq`, so that `--retry-failed` can make that call again. */
export function withOrigin<T extends Error>(error: T, seq: bigint): T {
  if (seq) origins.set(error, seq);
  return error;
}

/** Returns the lowest seq among the failed calls that led to this error, or 0 if there is none. */
export function causeSeq(error: unknown): bigint {
  const chain = new Set([error]);
  let first = 0n;
  for (const each of chain) {
    if (!(each instanceof Error)) continue;
    const seq = origins.get(each);
    if (seq && (!first || seq < first)) first = seq;
    for (const other of causesOf(each)) chain.add(other);
  }
  return first;
}

/** Describes anything that was thrown, for the journal. */
export function toFailure(thrown: unknown, sites: Sites): Failure {
  if (!(thrown instanceof Error)) {
    const message = typeof thrown === "object" ? (encodeIfPlain(thrown)?.toString() ?? "an object") : String(thrown);
    const data = isRecord(thrown) ? dataOf(thrown) : undefined;
    return create(FailureSchema, { type: "Error", message: text(message), data });
  }
  const [cause] = causesOf(thrown);
  const causes = cause instanceof Error ? `\ncaused by ${cause.stack}` : "";
  return create(FailureSchema, {
    type: text(typeOf(thrown)),
    message: text(thrown.message),
    data: dataOf(thrown),
    traceback: text(`${thrown.stack ?? ""}${causes}`),
    site: sites.in(thrown.stack ?? ""),
  });
}

/** Rebuilds the error of the call at `seq`. */
export function toError(failure: Failure, seq = 0n): Error {
  const decoded = decode(failure.data);
  const data = isRecord(decoded) ? decoded : {};
  const reader = new ErrorReader(createError);
  let error: Error;
  if (isRecord(data[DETAILS])) {
    error = reader.error({ ...(data[DETAILS] as unknown as ErrorDetails), message: failure.message });
  } else {
    // The daemon, another SDK or release 0.1.0 recorded this failure, so it has only plain properties.
    const properties = Object.entries(data).filter(([name]) => !OWN_FIELDS.has(name) && !name.startsWith("$"));
    error = Object.assign(createError(failure.type, failure.message, true), Object.fromEntries(properties));
  }
  for (const each of reader.errors) withOrigin(each, seq);
  if (failure.traceback) error.stack = `${failure.traceback}\n    recorded${seq ? ` at seq ${seq}` : ""}`;
  return withOrigin(error, seq);
}

function createError(type: string, message: string, isKnown: boolean): Error {
  const error = new ((isKnown && CLASSES.get(type)) || errors.RecordedError)(message);
  if (error instanceof errors.RecordedError) {
    error.type = type;
    error.name = type.replace(/^.*:|^chidori\./, "");
    recordedTypes.set(error, type);
  }
  return error;
}

/**
 * Encodes an error's data: its enumerable properties as plain values, which any SDK can read, and its full details
 * under one more key.
 */
function dataOf(error: object): Buffer | undefined {
  for (const budget of PROPERTY_BUDGETS) {
    try {
      const details = new ErrorWriter(budget, classify).error(error);
      // The plain values come from a rebuilt copy, which has had its credentials taken out.
      const copy = new ErrorReader(createError).error(details);
      const names = Object.keys(details.shown).filter((name) => encodeIfPlain(Reflect.get(copy, name)));
      const plain = Object.fromEntries(names.map((name) => [name, Reflect.get(copy, name)]));
      return encode({ ...(encodeIfPlain(plain) && plain), [DETAILS]: details }, "", DATA_LIMITS);
    } catch {
      // Details that cannot be kept are no reason to lose the error.
    }
  }
  return undefined;
}

function classify(error: object): { type: string; isKnown: boolean } {
  if (!(error instanceof Error)) return { type: "Error", isKnown: true };
  const known = recordedTypes.has(error) ? undefined : TYPES.get(error.constructor);
  return { type: known ?? typeOf(error), isKnown: known !== undefined };
}

/** Returns an error's cause, and the members of an `AggregateError`. Reading either throws if it was not recorded. */
function causesOf(error: Error): unknown[] {
  try {
    return [error.cause, ...(error instanceof AggregateError ? error.errors : [])];
  } catch {
    return [];
  }
}

// The recorded type of each `RecordedError`. Its own `type` is overwritten if the original had such a property.
const recordedTypes = new WeakMap<Error, string>();

function typeOf(error: Error): string {
  const known = recordedTypes.get(error) ?? (error.name === error.constructor.name && TYPES.get(error.constructor));
  return known || (error.name === "Error" ? error.constructor.name : error.name) || "Error";
}

function text(value: unknown): string {
  return String(value).slice(0, TEXT_CHARACTERS).toWellFormed();
}

function encodeIfPlain(value: unknown): Buffer | undefined {
  try {
    return encode(value, "", PLAIN_LIMITS, true);
  } catch {
    return undefined;
  }
}
