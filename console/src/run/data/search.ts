/** A report's search. It reads the same fields as the daemon's, in chidori_common/views/run_view/search.py. */

import { type JsonNode, jsonTree } from "../../lib/json";
import type { CallDetail, Match, Overview } from "./types";

const CONTEXT_CHARACTERS = 60;

type Field = [name: string, text: string | null | undefined];

export function patternOf(text: string, flags = ""): RegExp {
  return new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), `iu${flags}`);
}

export function fieldsOfRun(run: Overview): Field[] {
  return [
    ["input", run.input],
    ["output", run.output],
    ["error", run.error],
    ["error", run.traceback],
  ];
}

export function fieldsOfCall({ call, turn, error, ...detail }: CallDetail): Field[] {
  const named = (name: string, ...texts: Field[1][]) => texts.map((text): Field => [name, text]);
  const messages = turn ? [...turn.inserted, ...turn.said, ...(turn.reply ? [turn.reply] : [])] : [];
  return [
    ...named("system prompt", ...(turn?.system ?? [])),
    ...messages.flatMap(({ role, parts }) => parts.flatMap((part) => named(role, part.name, part.text))),
    ["arguments", detail.args],
    ["result", detail.result],
    ...named("error", error?.type, error?.message, error?.traceback, error?.data),
    ...detail.attempts.flatMap((attempt) => named("attempt", attempt.error, attempt.partial_text)),
    ["partial reply", detail.partial_text],
    ["warning", detail.warning],
    ["key", detail.key],
    ["source", detail.site],
    ["function", call.function],
    ["model", call.model],
    ["child", call.child_label],
    ["approver", call.approved_by],
    ...named("file", ...(call.changed_files?.paths ?? [])),
  ];
}

export function firstMatch(seq: number, fields: Field[], wanted: string): Match | null {
  const pattern = patternOf(wanted);
  for (const [field, value] of fields) {
    for (const text of value ? spellings(value) : []) {
      const found = pattern.exec(text);
      if (!found) continue;
      const [start, end] = [found.index, found.index + found[0].length];
      const before = text.slice(Math.max(0, start - CONTEXT_CHARACTERS), start);
      return { seq, field, before, text: found[0], after: text.slice(end, end + CONTEXT_CHARACTERS) };
    }
  }
  return null;
}

/** JSON escapes quotes and backslashes, so it is searched as it is shown too. */
function spellings(text: string): string[] {
  const tree = text.includes("\\") && /^\s*[{["]/.test(text) ? jsonTree(text) : null;
  return tree ? [strings(tree).join("\n"), text] : [text];
}

function strings(node: JsonNode): string[] {
  return "entries" in node ? node.entries.flatMap(({ key, value }) => [key ?? "", ...strings(value)]) : [node.text];
}
