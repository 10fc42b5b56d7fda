/** JavaScript values as JSON, and back. What could not come back the same is refused, with its path. */

import { randomUUID } from "node:crypto";
import { InvalidValue } from "../errors.js";

export interface Limits {
  valueBytes: number;
  nesting: number;
}

/** A value as it comes back from the journal, live too: a `Date` is its ISO string. */
export type Recorded<T> = T extends Date
  ? string
  : T extends Uint8Array
    ? T
    : T extends object
      ? { [K in keyof T]: Recorded<T[K]> }
      : T;

/** Before the daemon has told its own. */
export const DEFAULT_LIMITS = { valueBytes: 2 ** 28, nesting: 250, openCalls: Number.POSITIVE_INFINITY };

const BYTES_KEY = /^\$+bytes$/;
const WIDE_KEY = randomUUID(); // stands for a wide integer while JSON.parse runs

class Refusal {
  path = "";
  constructor(readonly problem: string) {}
}

/** With `exact`, an object is not replaced by its `toJSON()`: the agent would get back another type. */
export function encode(value: unknown, name: string, limits: Limits = DEFAULT_LIMITS, exact = false): Buffer {
  let data: Buffer;
  try {
    data = Buffer.from(write(value, limits.nesting, exact));
  } catch (refusal) {
    if (!(refusal instanceof Refusal)) throw refusal;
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

/** As `JSON.parse`, but an integer that a number cannot hold is a bigint. */
export function parseJson(text: string): unknown {
  const rounded = JSON.parse(text);
  const marked = /\d{16}/.test(text) ? markWideIntegers(text) : text;
  if (marked.length === text.length) return rounded;
  return revive(JSON.parse(marked), (item) => (WIDE_KEY in item ? BigInt(item[WIDE_KEY] as string) : item));
}

export function bufferOf(data: Uint8Array): Buffer {
  return Buffer.from(data.buffer, data.byteOffset, data.byteLength);
}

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
    if (value < -(2n ** 63n) || value >= 2n ** 64n) throw new Refusal("is wider than 64 bits; use a string");
    return String(value);
  }
  if (value instanceof Uint8Array) return `{"$bytes":"${bufferOf(value).toString("base64")}"}`;
  if (value instanceof Date) {
    if (Number.isNaN(value.getTime())) throw new Refusal("is an invalid Date");
    return `"${value.toISOString()}"`;
  }
  if (!levels) throw new Refusal("nests too deeply (limits.nesting), or contains itself");
  if (Array.isArray(value)) {
    const last = exact ? Object.keys(value).at(-1) : undefined; // Indexes come first.
    if (last !== undefined && !/^\d+$/.test(last)) {
      throw new Refusal(`is an array with the property ${last}, which would be lost; use [...array], or an object`);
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
  throw new Refusal(`is a ${kind?.name || typeof value}, which cannot be recorded; use JSON's types, bigint or bytes`);
}

function writeMember(key: string | number, item: unknown, levels: number, exact: boolean): string {
  try {
    return write(item, levels - 1, exact);
  } catch (refusal) {
    if (refusal instanceof Refusal) {
      refusal.path = (/^[A-Za-z_]\w*$/.test(String(key)) ? `.${key}` : `[${JSON.stringify(key)}]`) + refusal.path;
    }
    throw refusal;
  }
}

function writeNumber(value: number): string {
  if (!Number.isFinite(value)) throw new Refusal(`is ${value}, which JSON cannot hold; use null or a string`);
  if (Math.abs(value) <= Number.MAX_SAFE_INTEGER) return Object.is(value, -0) ? "-0.0" : String(value);
  if (Math.abs(value) > 2 ** 64) return value.toExponential(); // No integer is this wide, so it is a float.
  throw new Refusal(`is ${value}, which is past 2^53 and may have been rounded; use a bigint or a string`);
}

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

// By hand, since a regular expression overflows the stack on a long string.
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

function withBytes(item: Record<string, unknown>): unknown {
  const [key = "", other] = Object.keys(item);
  if (other !== undefined || !BYTES_KEY.test(key)) return item;
  const content = item[key];
  if (key !== "$bytes") return { [key.slice(1)]: content };
  return typeof content === "string" ? Buffer.from(content, "base64") : item;
}
