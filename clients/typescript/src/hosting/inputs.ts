/**
 * Parses a run's input as people type it after `-i`: JSON, `key=value` or `@file`. `chidorictl` takes the same forms.
 */

import { existsSync, readFileSync } from "node:fs";
import { isRecord, parseJson } from "../codec/values.js";
import { InvalidCall, messageOf } from "../errors.js";

// Values that are not JSON, but were surely not meant as text: Python's `True` or `None`, or a mistyped list or object.
const ALMOST_JSON = [/^\s*(true|false|null)\s*$/i, /^\s*(None|[[{]\s*['"].*[\]}])\s*$/s];

/** Throws for `-i a=1 b=2`, where `b=2` would silently be taken for one of the program's own arguments. */
export function refuseStrayPair(words: string[]): void {
  for (const [index, word] of words.entries()) {
    if (word === "--") return;
    if (!/^(-i|--input(=|$))/.test(word)) continue;
    const after = words[index + (word === "-i" || word === "--input" ? 2 : 1)] ?? "";
    if (/^\w[\w.-]*=/.test(after)) {
      throw new InvalidCall(`'${after}' is not part of the input; give each key=value its own -i`);
    }
  }
}

/** Parses the values of all `-i` flags. Several values must be objects, and are merged from left to right. */
export function parseInput(words: string[]): unknown {
  const parts = words.map(parseWord);
  if (parts.length === 1) return parts[0];
  if (!parts.every(isRecord)) throw new InvalidCall("to be combined, each -i must be key=value or a JSON object");
  return Object.fromEntries(parts.flatMap(Object.entries));
}

function parseWord(word: string): unknown {
  const pair = /^\s*[{["@]/.test(word) ? null : /^([^=]+)=(.*)$/s.exec(word);
  if (pair) return { [pair[1] as string]: parseValue(pair[1] as string, pair[2] as string) };
  try {
    if (!word.startsWith("@")) return parseJson(word);
    return parseJson(new TextDecoder().decode(readFileSync(word === "@-" ? 0 : word.slice(1))));
  } catch (error) {
    throw new InvalidCall(`cannot read the input: ${messageOf(error)}; -i takes JSON, key=value or @file`);
  }
}

/**
 * Reads a value as JSON if possible, and else as text. A number whose spelling would be lost, such as `1.10`, is text.
 */
function parseValue(key: string, text: string): unknown {
  try {
    const value = parseJson(text);
    return typeof value === "number" && String(value) !== text && `${value}.0` !== text ? text : value;
  } catch {
    requirePlainText(key, text);
    return text;
  }
}

function requirePlainText(key: string, text: string): void {
  const asText = `or for text: -i '${key}="..."'`;
  if (ALMOST_JSON.some((pattern) => pattern.test(text))) {
    throw new InvalidCall(
      `the value of ${key} is not JSON, and would be text; write true, false, null or JSON with double quotes, ${asText}`,
    );
  }
  if (text.startsWith("@") && existsSync(text.slice(1))) {
    throw new InvalidCall(
      `the value of ${key} would be text, not that file; for its content: -i ${key}="$(cat FILE)", ${asText}`,
    );
  }
}
