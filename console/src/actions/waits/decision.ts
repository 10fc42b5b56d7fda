import type { SubmitEvent } from "react";
import { forRun } from "../../api/client";
import type { Wait } from "../../api/types";

/** What the controls of each kind of wait are given. */
export interface DecisionProps {
  wait: Wait;
  /** Send a decision. The card then shows `outcome`, or the reason why the decision was refused. */
  decide(outcome: string, send: () => Promise<unknown>, tone?: "good" | "bad"): void;
}

/** A request that names the wait exactly as it was shown, so that it cannot end a later one. */
export function naming<Fields extends object>(wait: Wait, fields: Fields) {
  return { ...forRun(wait.run_id), body: { seq: wait.seq, occurrence: wait.occurrence, ...fields } };
}

export function submitting(action: () => void) {
  return (event: SubmitEvent) => {
    event.preventDefault();
    action();
  };
}
