import type { SubmitEvent } from "react";
import { ApiError, api, body, forRun } from "../../api/client";
import type { Wait } from "../../api/types";

/** What the controls of each kind of wait are given. */
export interface DecisionProps {
  wait: Wait;
  /** Send a decision. The card then shows `outcome`, or the reason why the decision was refused. */
  decide(outcome: string, send: () => Promise<unknown>, tone?: "good" | "bad"): void;
}

/** A request that names the wait exactly as it was shown, so that it cannot end a later one. */
export function naming<Fields extends object>(wait: Wait, fields: Fields) {
  return { ...forRun(wait.run_id), body: { seq: wait.seq, occurrence: wait.occurrence, since: wait.since, ...fields } };
}

/** Throw if the run of this wait has been deleted and made again. An action on a whole run names only its id. */
export async function requireSameRun(wait: Wait): Promise<void> {
  const run = await body(api.GET("/v1/runs/{run_id}", forRun(wait.run_id)));
  if (Date.parse(run.created_at) > Date.parse(wait.since)) {
    throw new ApiError("wrong_state", "This run was deleted, and another now has its id. Nothing was changed.");
  }
}

export function submitting(action: () => void) {
  return (event: SubmitEvent) => {
    event.preventDefault();
    action();
  };
}
