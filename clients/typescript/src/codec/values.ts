/**
 * Converts JavaScript values to the journal's JSON, and back. A value that could not come back the same is refused,
 * with the path of the offending part.
 *
 * Bytes are written as `{"$bytes": BASE64}`. An object of the agent's own that has that shape gets one more `$`.
 */

import { randomBytes } from "node:crypto";
import { InvalidValue } from "../errors.js";

/** The largest size, in bytes of JSON, and the deepest nesting that a value may have. */
export interface Limits {
  valueBytes: number;
  nesting: number;
}

/** The type of a value once it has been recorded, live and on replay alike: each `Date` becomes its ISO string. */
export type Recorded<T> = T extends Date
  ? string
  : T extends Uint8Array
    ? T
    : T extends object
      ? { [K in keyof T]: Recorded<T[K]> }
      : T;

/** The limits that apply until the daemon has sent its own. */
export const DEFAULT_LIMITS = { valueBytes: 2 ** 28, nesting: 250, openCalls: Number.POSITIVE_INFINITY };

const BYTES_KEY = /^\$+bytes$/;
const WIDE_KEY = randomBytes(16).toString("hex"); // stands for a wide integer while JSON.parse runs

/** Thrown inside `write`. Each enclosing level adds its key to `path`. */
class EncodingProblem {
  path = "";
  constructor(readonly problem: string) {}
}

/**
 * Encodes a value, or throws `InvalidValue` with a path that starts with `name`.
 *
 * Set `exact` for a value that the agent gets back. An object with `toJSON()` is then refused, since it would come back
 * as another type.
 */
export function encode(value: unknown, name: string, limits: Limits = DEFAULT_LIMITS, exact = false): Buffer {
  let data: Buffer;
  try {
    data = Buffer.from(write(value, limits.nesting, exact));
  } catch (refusal) {
    if (!(refusal instanceof EncodingProblem)) throw refusal;
    const path = name + refusal.path;
    throw new InvalidValue(`${path.length < 200 ? path : `${path.slice(0, 200)}…`} ${refusal.problem}`);
  }
  if (data.length > limits.valueBytes) {
    const [size, limit] = [data.length, limits.valueBytes].map((count) => count.toLocaleString("en-US"));
    throw new InvalidValue(
      `${name} is ${size} bytes, over the limit of ${limit} (limits.value_bytes); keep it in a file and pass the path`,
    );
  }
  return data;
}

export function decode<T = unknown>(data: Uint8Array): T {
  const text = bufferOf(data).toString() || "null";
  const value = parseJson(text);
  return (text.includes('$bytes"') ? revive(value, withBytes) : value) as T;
}

/** Works as `JSON.parse`, but an integer that a number cannot hold exactly becomes a bigint. */
export function parseJson(text: string): unknown {
  const rounded = JSON.parse(text);
  const marked = /\d{16}/.test(text) ? markWideIntegers(text) : text;
  if (marked.length === text.length) return rounded;
  return revive(JSON.parse(marked), (item) => (WIDE_KEY in item ? BigInt(item[WIDE_KEY] as string) : item));
}

export function bufferOf(data: Uint8Array): Buffer {
  return Buffer.from(data.buffer, data.byteOffset, data.byteLength);
}

/** Returns whether a value is a plain object, and not an instance of some class. */
export function isRecord(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

function write(value: unknown, levels: number, exact: boolean): string {
  if (value === null || value === undefined) return "null";
  if (typeof value === "string") return JSON.stringify(value.toWellFormed());
  if (typeof value === "boolean") return String(value);
  if (typeof value === "number") return writeNumber(value);
  if (typeof value === "bigint") {
    if (value < -(2n ** 63n) || value >= 2n ** 64n) throw new EncodingProblem("is wider than 64 bits; use a string");
    return String(value);
  }
  if (value instanceof Uint8Array) return `{"$bytes":"${bufferOf(value).toString("base64")}"}`;
  if (value instanceof Date) {
    if (Number.isNaN(value.getTime())) throw new EncodingProblem("is an invalid Date");
    return `"${value.toISOString()}"`;
  }
  if (!levels) throw new EncodingProblem("nests too deeply (limits.nesting), or contains itself");
  if (Array.isArray(value)) {
    const last = exact ? Object.keys(value).at(-1) : undefined; // Indexes come first.
    if (last !== undefined && !/^\d+$/.test(last)) {
      throw new EncodingProblem(
        `is an array with the property ${last}, which would be lost; use [...array], or an object`,
      );
    }
    return `[${Array.from(value, (item, index) => writeMember(index, item, levels, exact)).join()}]`;
  }
  if (isRecord(value)) {
    const entries = Object.entries(value).filter(([, item]) => item !== undefined);
    const members = entries.map(([key, item]) => {
      const escaped = entries.length === 1 && BYTES_KEY.test(key) ? `$${key}` : key;
      return `${write(escaped, 0, exact)}:${writeMember(key, item, levels, exact)}`;
    });
    return `{${members.join()}}`;
  }
  const { toJSON, constructor: kind } = value as { toJSON?: unknown; constructor?: { name: string } };
  if (!exact && typeof toJSON === "function") return write(toJSON.call(value), levels - 1, exact);
  throw new EncodingProblem(
    `is a ${kind?.name || typeof value}, which cannot be recorded; use JSON's types, bigint or bytes`,
  );
}

function writeMember(key: string | number, item: unknown, levels: number, exact: boolean): string {
  try {
    return write(item, levels - 1, exact);
  } catch (refusal) {
    if (refusal instanceof EncodingProblem) {
      refusal.path = (/^[A-Za-z_]\w*$/.test(String(key)) ? `.${key}` : `[${JSON.stringify(key)}]`) + refusal.path;
    }
    throw refusal;
  }
}

function writeNumber(value: number): string {
  if (!Number.isFinite(value)) throw new EncodingProblem(`is ${value}, which JSON cannot hold; use null or a string`);
  if (Math.abs(value) <= Number.MAX_SAFE_INTEGER) return Object.is(value, -0) ? "-0.0" : String(value);
  if (Math.abs(value) > 2 ** 64) return value.toExponential(); // No integer is this wide, so it is a float.
  throw new EncodingProblem(`is ${value}, which is past 2^53 and may have been rounded; use a bigint or a string`);
}

/** Wraps each integer past 2^53 in an object under `WIDE_KEY`, as text, so that `JSON.parse` cannot round it. */
function markWideIntegers(json: string): string {
  const token = /"|-?\d[\d.eE+-]*/g;
  let marked = "";
  let copied = 0;
  for (let match = token.exec(json); match; match = token.exec(json)) {
    if (match[0] === '"') {
      token.lastIndex = endOfString(json, token.lastIndex);
    } else if (/^-?\d{16,}$/.test(match[0]) && !Number.isSafeInteger(Number(match[0]))) {
      marked += `${json.slice(copied, match.index)}{"${WIDE_KEY}":"${match[0]}"}`;
      copied = token.lastIndex;
    }
  }
  return marked + json.slice(copied);
}

// This scans by hand, because a regular expression overflows the stack on a long string.
function endOfString(json: string, from: number): number {
  for (let quote = json.indexOf('"', from); ; quote = json.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (json[quote - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return quote + 1;
  }
}

/** Replaces each object of a parsed value, innermost first. */
function revive(value: unknown, replace: (item: Record<string, unknown>) => unknown): unknown {
  if (Array.isArray(value)) return value.map((item) => revive(item, replace));
  if (!isRecord(value)) return value;
  for (const key of Object.keys(value)) value[key] = revive(value[key], replace);
  return replace(value);
}

/** Turns `{"$bytes": ...}` into a Buffer, and takes the extra `$` off an object that only looked like that. */
function withBytes(item: Record<string, unknown>): unknown {
  const [key = "", other] = Object.keys(item);
  if (other !== undefined || !BYTES_KEY.test(key)) return item;
  const content = item[key];
  if (key !== "$bytes") return { [key.slice(1)]: content };
  return typeof content === "string" ? Buffer.from(content, "base64") : item;
}
