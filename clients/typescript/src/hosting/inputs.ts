/** A run's input as people type it: JSON, `key=value`, or `@file`. */

import { existsSync, readFileSync } from "node:fs";
import { isRecord, parseJson } from "../codec/values.js";
import { InvalidCall, messageOf } from "../errors.js";

// Not JSON, but surely meant as more than text: Python's spellings, and a list or an object with a slip in it.
const ALMOST_JSON = [/^\s*(true|false|null)\s*$/i, /^\s*(None|[[{]\s*['"].*[\]}])\s*$/s];

/** Refuse `-i a=1 b=2`, where `b=2` would be taken for one of the program's own arguments. */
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

/** Later words add to earlier ones, which needs each to be an object. */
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

/** JSON if it reads as that and a number would be written back the same: `1.10` and `007` stay text. */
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
