/**
 * Makes `instanceof` work for a rebuilt error of one of the agent's own classes.
 *
 * JavaScript cannot find a class by its name, and replay never runs the code that threw. But `instanceof` is given
 * the class, and every error class inherits `Symbol.hasInstance` from `Error`. So a hook there compares the class's
 * name, and those of its bases, with the recorded ones. For any other value the hook does what `instanceof` did.
 */

import { ChidoriError, RecordedError } from "../errors.js";

/** The recorded class names of a rebuilt error, most specific first. */
interface Lineage {
  names: readonly string[];
  /** How many of those classes the error's present prototype chain has. */
  adopted: number;
}

const lineages = new WeakMap<object, Lineage>();
let isHooked = false;

/** Returns the names of an error's class and of its bases, most specific first. */
export function classNamesOf(error: object): readonly string[] {
  return lineages.get(error)?.names ?? namesFrom(Object.getPrototypeOf(error));
}

/** Makes `error` pass `instanceof` for the classes with these names. The first use installs the hook. */
export function passInstanceOf(error: RecordedError, names: readonly string[]): void {
  lineages.set(error, { names, adopted: 1 });
  if (isHooked) return;
  isHooked = true;
  const before = Error[Symbol.hasInstance];
  Reflect.defineProperty(Error, Symbol.hasInstance, {
    configurable: true,
    value(this: { prototype: object }, value: object): boolean {
      return before.call(this, value) || adopts(value, this);
    },
  });
}

/**
 * Returns whether `kind` is among the error's recorded classes. If so, the error takes that class's prototype, and with
 * it the methods. No constructor runs.
 */
function adopts(error: object, kind: { prototype: object }): boolean {
  const lineage = lineages.get(error);
  if (!lineage) return false;
  if (kind === RecordedError || kind === ChidoriError) return true;
  const names = namesFrom(kind.prototype);
  if (!names.length || names.join("\n") !== lineage.names.slice(-names.length).join("\n")) return false;
  if (names.length > lineage.adopted && Reflect.setPrototypeOf(error, kind.prototype)) lineage.adopted = names.length;
  return true;
}

function namesFrom(prototype: object | null): string[] {
  const names: string[] = [];
  for (let each = prototype; each && Object.getPrototypeOf(each); each = Object.getPrototypeOf(each)) {
    names.push(String(each.constructor?.name));
  }
  return names;
}
