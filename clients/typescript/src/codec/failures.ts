/**
 * Errors as the journal keeps them, and back.
 *
 * Live code gets the rebuilt error too, never the original, so that live and replay cannot differ.
 */

import { create } from "@bufbuild/protobuf";
import * as errors from "../errors.js";
import { type Failure, FailureSchema } from "../gen/chidori_proto/v1/common_pb.js";
import { type ErrorDetails, Reader, Writer } from "./error-details.js";
import type { Sites } from "./sites.js";
import { decode, encode, isRecord } from "./values.js";

type ErrorClass = new (message: string) => Error;

const DETAILS = "$javascript";
const PLAIN_LIMITS = { valueBytes: 2 ** 18, nesting: 50 };
const DATA_LIMITS = { valueBytes: 1_000_000, nesting: 150 }; // The daemon drops data that is over 1 MiB.
const ROOMS = [600_000, 100_000, 0]; // for properties; JSON's escapes can make them several times as large
const TEXT_CHARACTERS = 2 ** 18;
const OWN_FIELDS = new Set(["name", "message", "stack", "__proto__"]);

const CLASSES = new Map<string, ErrorClass>([
  ["chidori.InvalidCall", errors.InvalidCall],
  ["chidori.InvalidValue", errors.InvalidValue],
  ["chidori.ProviderError", errors.ProviderError],
  ["chidori.ReplyError", errors.ReplyError],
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
  ["DOMException", DOMException],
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
    for (const other of linksOf(each)) chain.add(other);
  }
  return first;
}

export function toFailure(thrown: unknown, sites: Sites): Failure {
  if (!(thrown instanceof Error)) {
    const message = typeof thrown === "object" ? (plainly(thrown)?.toString() ?? "an object") : String(thrown);
    const data = isRecord(thrown) ? dataOf(thrown) : undefined;
    return create(FailureSchema, { type: "Error", message: text(message), data });
  }
  const [cause] = linksOf(thrown);
  const causes = cause instanceof Error ? `\ncaused by ${cause.stack}` : "";
  return create(FailureSchema, {
    type: text(typeOf(thrown)),
    message: text(thrown.message),
    data: dataOf(thrown),
    traceback: text(`${thrown.stack ?? ""}${causes}`),
    site: sites.in(thrown.stack ?? ""),
  });
}

export function toError(failure: Failure, seq = 0n): Error {
  const decoded = decode(failure.data);
  const data = isRecord(decoded) ? decoded : {};
  const reader = new Reader(createError);
  let error: Error;
  if (isRecord(data[DETAILS])) {
    error = reader.error({ ...(data[DETAILS] as unknown as ErrorDetails), message: failure.message });
  } else {
    // The daemon, another SDK or release 0.1.0 recorded it.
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

/** The error's enumerable properties as plain values, for any reader, and all else under one more key. */
function dataOf(error: object): Buffer | undefined {
  for (const room of ROOMS) {
    try {
      const details = new Writer(room, classify).error(error);
      // The plain values come from a rebuilt copy, which has had its credentials taken out.
      const copy = new Reader(createError).error(details);
      const names = Object.keys(details.shown).filter((name) => plainly(Reflect.get(copy, name)));
      const plain = Object.fromEntries(names.map((name) => [name, Reflect.get(copy, name)]));
      return encode({ ...(plainly(plain) && plain), [DETAILS]: details }, "", DATA_LIMITS);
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

/** An error's cause and members. Either may be a property that was not recorded, which throws when it is read. */
function linksOf(error: Error): unknown[] {
  try {
    return [error.cause, ...(error instanceof AggregateError ? error.errors : [])];
  } catch {
    return [];
  }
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

function plainly(value: unknown): Buffer | undefined {
  try {
    return encode(value, "", PLAIN_LIMITS, true);
  } catch {
    return undefined;
  }
}
