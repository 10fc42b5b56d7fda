/**
 * Converts an error's class, properties, cause and members to JSON, and back.
 *
 * A value that JSON lacks is written as an object whose key `$` names its form. Reading a record runs none of the
 * agent's code: it constructs only the language's own classes and this SDK's.
 */

import { isUtf8 } from "node:buffer";
import { InvalidValue, RecordedError } from "../errors.js";
import { cleanHeaders, cleanUrl } from "./credentials.js";
import { classNamesOf, passInstanceOf } from "./error-classes.js";
import { bufferOf, isRecord } from "./values.js";

interface Properties {
  /** The enumerable properties. */
  shown: Record<string, unknown>;
  /** The properties that are not enumerable, such as `cause`. */
  hidden: Record<string, unknown>;
  /** For each property that could not be recorded, the reason. */
  missing: Record<string, string>;
}

/** An error as it is stored, under the key `$javascript` of a failure's data. */
export interface ErrorDetails extends Properties {
  $: "error";
  /** The error's type, as `Failure.type` has it. */
  type: string;
  /** The names of the error's class and its bases. It is absent for a built-in class or one of this SDK's. */
  classes?: readonly string[];
  name: string;
  message: string;
}

const DEEPEST = 30;
const SHORT_TEXT = 200;
const ITEM_SIZE = 8;
// Printing and serializing look these up, so reading them must not throw.
const NEVER_RECORDED = new Set(["__proto__", "constructor", "toString", "toJSON", "valueOf", "inspect", "then"]);
const KEPT_APART = new Set(["name", "message", "stack"]);
const KEPT_OF_A_REQUEST = /^(method|url|baseURL|headers)$/;

/** Thrown while writing, to leave out the property that holds the present value. */
class Unrecordable {
  constructor(readonly why: string) {}
}

/** For each getter that stands for a missing property, why the property is missing. */
const reasons = new WeakMap<object, string>();

/** Describes one error and everything that it holds, leaving out credentials and what cannot be recorded. */
export class ErrorWriter {
  #charactersLeft: number;
  readonly #ancestors = new Set<object>();
  readonly #typeOf: (error: object) => { type: string; isKnown: boolean };

  /** Properties are kept until they take up about `budget` characters. */
  constructor(budget: number, typeOf: (error: object) => { type: string; isKnown: boolean }) {
    this.#charactersLeft = budget;
    this.#typeOf = typeOf;
  }

  error(error: object): ErrorDetails {
    this.#ancestors.add(error);
    const { name = "Error", message = "" } = error as Partial<Error>;
    const { type, isKnown } = this.#typeOf(error);
    const names = [...Object.getOwnPropertyNames(error), ...getterNames(error)].filter((each) => !KEPT_APART.has(each));
    // The outermost error's message is stored in the failure itself, and is not repeated here.
    const text = this.#ancestors.size > 1 ? String(message).slice(0, Math.max(this.#charactersLeft, SHORT_TEXT)) : "";
    this.#charactersLeft -= text.length;
    const classes = isKnown ? undefined : classNamesOf(error);
    return { $: "error", type, classes, name: String(name), message: text, ...this.#properties(error, names) };
  }

  #properties(owner: object, names: string[], refuse: (name: string) => string | undefined = () => undefined) {
    const found: Properties = { shown: {}, hidden: {}, missing: {} };
    for (const name of names.filter((each) => !NEVER_RECORDED.has(each))) {
      const descriptor = Object.getOwnPropertyDescriptor(owner, name);
      const budget = this.#charactersLeft;
      try {
        const why = (descriptor?.get && reasons.get(descriptor.get)) ?? refuse(name);
        if (why) throw new Unrecordable(why);
        found[descriptor?.enumerable ? "shown" : "hidden"][name] = this.#value(Reflect.get(owner, name), name);
      } catch (problem) {
        this.#charactersLeft = budget;
        found.missing[name] = problem instanceof Unrecordable ? problem.why : "reading it threw an error";
      }
    }
    return found;
  }

  /** Describes a value. `name` is the property that holds it, which shows whether it may be a URL or headers. */
  #value(value: unknown, name: string): unknown {
    if (value === null || typeof value === "boolean") return value;
    if (value === undefined) return { $: "undefined" };
    if (typeof value === "function" || typeof value === "symbol") throw new Unrecordable(`it is a ${typeof value}`);
    this.#charactersLeft -= ITEM_SIZE + (typeof value === "string" || value instanceof Uint8Array ? value.length : 0);
    const holdsErrors = value instanceof Error || (name === "errors" && Array.isArray(value));
    if (this.#charactersLeft < 0 && !holdsErrors) throw new Unrecordable("it is too large");
    if (typeof value === "string") return /url$/i.test(name) ? cleanUrl(value) : value;
    if (typeof value === "number" && Math.abs(value) <= Number.MAX_SAFE_INTEGER) return value;
    if (typeof value !== "object") return { $: typeof value, text: String(value) };
    if (this.#ancestors.has(value) || this.#ancestors.size > DEEPEST)
      throw new Unrecordable("it nests too deeply, or in itself");
    this.#ancestors.add(value);
    try {
      return value instanceof Error ? this.error(value) : (describeLeaf(value) ?? this.#object(value, name));
    } finally {
      this.#ancestors.delete(value);
    }
  }

  #object(value: object, name: string): unknown {
    if (/headers$/i.test(name)) {
      if (Array.isArray(value)) throw new Unrecordable("it may hold credentials");
      return this.#object(Object.fromEntries(cleanHeaders(value instanceof Map ? value : Object.entries(value))), "");
    }
    if (Array.isArray(value)) return Array.from(value, (item) => this.#value(item, ""));
    if (value instanceof Set) return { $: "Set", items: this.#value([...value], "") };
    if (value instanceof Map) return { $: "Map", items: this.#value([...value], "") };
    if (("method" in value && "headers" in value) || (/^req(uest)?$/.test(name) && !isRecord(value))) {
      const names = [...new Set([...Object.keys(value), ...getterNames(value)])].filter((each) => each[0] !== "_");
      const refuse = (each: string) => (KEPT_OF_A_REQUEST.test(each) ? undefined : "a request may hold credentials");
      return { $: "object", ...this.#properties(value, names, refuse) };
    }
    const kind = Object.getPrototypeOf(value)?.constructor ?? Object;
    if (kind !== Object && !isRecord(value)) throw new Unrecordable(`it holds a ${kind.name}`);
    const refuse = (each: string) =>
      /(auth|cookies)$/i.test(each) && Reflect.get(value, each) ? "it holds credentials" : undefined;
    const found = this.#properties(value, Object.getOwnPropertyNames(value), refuse);
    const isPlain = !Object.keys({ ...found.hidden, ...found.missing }).length && !("$" in found.shown);
    return isPlain ? found.shown : { $: "object", ...found };
  }
}

function describeLeaf(value: object): object | undefined {
  if (value instanceof Date) return { $: "Date", text: String(value.getTime()) };
  if (value instanceof URL) return { $: "URL", text: cleanUrl(value.href) };
  if (value instanceof Headers) return { $: "Headers", items: cleanHeaders(value) };
  if (value instanceof Uint8Array) {
    // Bytes that are text, such as a process's output, can then be read in a trace and searched for secrets.
    const encoding = isUtf8(value) ? "utf8" : "latin1";
    return { $: "Buffer", encoding, text: bufferOf(value).toString(encoding) };
  }
  if (!(value instanceof Response)) return undefined;
  const { status, statusText, headers, url } = value;
  return { $: "Response", status, statusText, items: cleanHeaders(headers), text: cleanUrl(url) };
}

/** Returns the getters of an object's classes. Their values are recorded, since they may come from private fields. */
function getterNames(value: object): string[] {
  const names: string[] = [];
  for (
    let each = Object.getPrototypeOf(value);
    each && Object.getPrototypeOf(each);
    each = Object.getPrototypeOf(each)
  ) {
    const descriptors = Object.entries(Object.getOwnPropertyDescriptors(each));
    names.push(...descriptors.filter(([, descriptor]) => descriptor.get).map(([name]) => name));
  }
  return names;
}

/** Rebuilds errors from what `ErrorWriter` wrote. */
export class ErrorReader {
  /** Every error that this reader has rebuilt, nested ones included. */
  readonly errors: Error[] = [];
  readonly #create: (type: string, message: string, isKnown: boolean) => Error;

  constructor(create: (type: string, message: string, isKnown: boolean) => Error) {
    this.#create = create;
  }

  error(details: ErrorDetails): Error {
    const error = this.#create(details.type, details.message, !details.classes);
    if (error instanceof RecordedError && details.classes) passInstanceOf(error, details.classes);
    // A class that sets no name inherits "Error". Its rebuilt error is named after the class, which programs test for.
    const isUnnamed = details.name === "Error" && error instanceof RecordedError;
    if (!isUnnamed && error.name !== details.name) define(error, "name", details.name, false);
    this.errors.push(error);
    return this.#fill(error, details, details.name);
  }

  #fill<T extends object>(target: T, { shown, hidden, missing }: Properties, label: string): T {
    for (const [name, item] of Object.entries(shown)) define(target, name, this.#value(item), true);
    for (const [name, item] of Object.entries(hidden)) define(target, name, this.#value(item), false);
    for (const [name, why] of Object.entries(missing)) defineMissing(target, name, label, why);
    return target;
  }

  // biome-ignore lint/suspicious/noExplicitAny: each form has fields of its own
  #value(recorded: any): any {
    if (Array.isArray(recorded)) return recorded.map((item) => this.#value(item));
    if (!isRecord(recorded as unknown)) return recorded;
    switch (recorded.$) {
      case undefined:
        return this.#fill({}, { shown: recorded, hidden: {}, missing: {} }, "");
      case "object":
        return this.#fill({}, recorded, "an object");
      case "error":
        return this.error(recorded);
      case "number":
        return Number(recorded.text);
      case "bigint":
        return BigInt(recorded.text);
      case "Date":
        return new Date(Number(recorded.text));
      case "URL":
        return new URL(recorded.text);
      case "Buffer":
        return Buffer.from(recorded.text, recorded.encoding);
      case "Set":
        return new Set(this.#value(recorded.items));
      case "Map":
        return new Map(this.#value(recorded.items));
      case "Headers":
        return new Headers(recorded.items);
      case "Response":
        return responseOf(recorded);
      default:
        return undefined;
    }
  }
}

function responseOf(recorded: { status: number; statusText: string; items: [string, string][]; text: string }) {
  const body = new ReadableStream({
    start: (stream) => stream.error(missingError("the response's body", "it can be read only once")),
  });
  const response = new Response(body, { headers: recorded.items });
  const { status, statusText, text: url } = recorded;
  const fields = { status, statusText, url, ok: status >= 200 && status < 300 };
  for (const [name, value] of Object.entries(fields)) define(response, name, value, false);
  return response;
}

function define(target: object, name: string, value: unknown, enumerable: boolean): void {
  Object.defineProperty(target, name, { value, enumerable, writable: true, configurable: true });
}

/** Defines a property that explains, when it is read, why it was not recorded. */
function defineMissing(target: object, name: string, label: string, why: string): void {
  const get = () => {
    throw missingError(`the property ${name} of ${label}`, why);
  };
  reasons.set(get, why);
  const set = (value: unknown) => define(target, name, value, true);
  Object.defineProperty(target, name, { get, set, enumerable: false, configurable: true });
}

function missingError(what: string, why: string): Error {
  return new InvalidValue(
    `${what} was not recorded with the error, since ${why}; ` +
      "catch the error inside the step or tool, and return or throw what you need of it",
  );
}
