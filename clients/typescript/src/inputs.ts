/** A run's input as people type it: JSON, `key=value`, or `@file`. */

import { readFileSync } from "node:fs";
import { InvalidCall, messageOf } from "./errors.js";
import { isRecord, parseJson } from "./values.js";

/** Later words add to earlier ones, which needs each to be an object. */
export function parseInput(words: string[]): unknown {
  const parts = words.map(parseWord);
  if (parts.length === 1) return parts[0];
  if (!parts.every(isRecord)) throw new InvalidCall("to be combined, each -i must be key=value or a JSON object");
  return Object.fromEntries(parts.flatMap(Object.entries));
}

function parseWord(word: string): unknown {
  const pair = /^\s*[{["@]/.test(word) ? null : /^([^=]+)=(.*)$/s.exec(word);
  if (pair) return { [pair[1] as string]: parseValue(pair[2] as string) };
  try {
    if (!word.startsWith("@")) return parseJson(word);
    return parseJson(new TextDecoder().decode(readFileSync(word === "@-" ? 0 : word.slice(1))));
  } catch (error) {
    throw new InvalidCall(`cannot read the input: ${messageOf(error)}; -i takes JSON, key=value or @file`);
  }
}

/** JSON if it reads as that and a number would be written back the same: `1.10` and `007` stay text. */
function parseValue(text: string): unknown {
  try {
    const value = parseJson(text);
    return typeof value === "number" && String(value) !== text && `${value}.0` !== text ? text : value;
  } catch {
    return text;
  }
}
