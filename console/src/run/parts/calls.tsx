/** How a call is named and marked, wherever it appears. */

import { dollars } from "../../lib/format";
import { Badge, type Tone } from "../../ui/Badge";
import type { IconName } from "../../ui/Icon";
import type { Call } from "../data/types";

const LOOKS: [functions: RegExp, icon: IconName, tone: Tone][] = [
  [/^(prompt|provider_query)$/, "message", "violet"],
  [/^(tool|call_tool|list_tools)$/, "bolt", "accent"],
  [/^exec$/, "terminal", "good"],
  [/^http$/, "send", "good"],
  [/^workspace\./, "file", "good"],
  [/^(branch|call_agent|actors\.)/, "fork", "accent"],
  [/^input$/, "user", "warn"],
  [/^(sleep|timeout|wait_|poll_signal)/, "clock", "neutral"],
  [/^(log|mark|label)$/, "list", "neutral"],
];
const STATES: Record<string, [Tone, string]> = {
  open: ["accent", "in progress"],
  held: ["warn", "held"],
  in_doubt: ["warn", "in doubt"],
  cancelled: ["neutral", "cancelled"],
};

export function lookOf(call: Call): { icon: IconName; tone: Tone } {
  const [, icon = "play", tone = "neutral"] = LOOKS.find(([functions]) => functions.test(call.function)) ?? [];
  return { icon, tone: call.state === "failed" ? "bad" : tone };
}

/** A turn that only hands in the results of tools is better described by its reply. */
export function labelOf(call: Call): string {
  return call.function === "prompt" && call.label === "(tool results)" ? "" : call.label;
}

/** How a call ended, on one line. A result that is a string is shown without JSON's escapes. */
export function outcomeOf({ error, result_excerpt: excerpt, function: name }: Call): string {
  if (error !== undefined || name === "prompt" || !excerpt.startsWith('"')) return error ?? excerpt;
  return excerpt.replace(/^"|\\(["\\ntr])|"$/g, (_, escaped = "") => (/[ntr]/.test(escaped) ? " " : escaped));
}

export function costOf(call: Call): string {
  if (call.cost_usd === undefined) return "";
  return call.cost_usd === null ? "unknown" : dollars(call.cost_usd);
}

/** Whether something happened to a call that a person would want to look at. */
export function isNotable(call: Call): boolean {
  return marksOf(call).some(([tone]) => tone === "bad" || tone === "warn" || tone === "good");
}

export function Marks({ call }: { call: Call }) {
  return marksOf(call).map(([tone, words]) => (
    <Badge key={words} tone={tone}>
      {words}
    </Badge>
  ));
}

function marksOf(call: Call): [Tone, string][] {
  const isUnreached = call.state === "cancelled" && call.function === "timeout";
  const marks: ([Tone, string] | false | 0 | "" | undefined)[] = [
    call.state === "failed" && ["bad", call.error_type === "chidori.Denied" ? "denied" : "failed"],
    isUnreached ? ["neutral", "not reached"] : STATES[call.state],
    call.approved_by && ["good", "approved"],
    call.function === "input" && call.state === "completed" && !call.warning && ["good", "answered"],
    call.attempts && ["warn", `attempt ${call.attempts}`],
    call.may_have_happened && ["warn", "may have happened"],
    call.warning && ["warn", "warning"],
    call.inherited && ["neutral", "inherited"],
    call.copy_of && ["neutral", `copy of ${call.copy_of}`],
    call.reused_seq && ["neutral", "reused"],
    call.set_aside && ["neutral", "set aside"],
  ];
  return marks.filter((mark) => Array.isArray(mark));
}
