/** Reading JSON without changing it. `JSON.parse` alone would round long numbers and drop repeated keys. */

export type JsonNode =
  | { kind: "object" | "array"; entries: JsonEntry[] }
  | { kind: "string"; text: string }
  | { kind: "literal"; text: string };

/** An item of an array has no key. */
export interface JsonEntry {
  key?: string;
  value: JsonNode;
}

declare global {
  interface JSON {
    rawJSON?(text: string): unknown;
  }
}

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]]|[^\s{}[\]:,"]+/g;
const LONG_INTEGER = /(?<![\d.])\d{16}/;

/** Say what is wrong with a text as JSON, or return null if nothing is. */
export function jsonProblem(text: string): string | null {
  try {
    JSON.parse(text);
    return null;
  } catch (error) {
    return (error as SyntaxError).message;
  }
}

/** Return the tree of a JSON text, with each number as it was written, or null if the text is not JSON. */
export function jsonTree(text: string): JsonNode | null {
  if (jsonProblem(text)) return null;
  const tokens = text.match(TOKEN) ?? [];
  let at = 0;

  function next(): JsonNode {
    const token = tokens[at++] as string;
    if (token.startsWith('"')) return { kind: "string", text: JSON.parse(token) };
    if (token !== "{" && token !== "[") return { kind: "literal", text: token };
    const entries: JsonEntry[] = [];
    while (tokens[at] !== "}" && tokens[at] !== "]") {
      entries.push(token === "{" ? { key: JSON.parse(tokens[at++] as string), value: next() } : { value: next() });
    }
    at++;
    return { kind: token === "{" ? "object" : "array", entries };
  }
  return next();
}

/** Like `JSON.parse`, but an integer too long for a JavaScript number keeps its digits when it is written again. */
export function parseJson(text: string): unknown {
  if (!JSON.rawJSON || !LONG_INTEGER.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_key, value, context?: { source: string }) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context
      ? JSON.rawJSON?.(context.source)
      : value,
  );
}
