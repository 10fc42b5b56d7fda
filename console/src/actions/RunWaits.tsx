import type { Run, Wait } from "../api/types";
import { needsPerson, WaitCard, waitKey } from "./waits/WaitCard";

/** A card for each thing that the run needs from a person, as in the inbox. */
export function RunWaits({ run }: { run: Run }) {
  const waits = [...stuckAsWait(run), ...run.waits.filter(needsPerson)];
  if (!waits.length) return null;
  return (
    <div className="stack">
      {waits.map((wait) => (
        <WaitCard key={waitKey(wait)} wait={wait} />
      ))}
    </div>
  );
}

/** The inbox's route gives a stuck run this form. */
function stuckAsWait({ run_id, stuck, updated_at, divergence }: Run): Wait[] {
  if (!stuck) return [];
  return [
    {
      run_id,
      seq: 0,
      occurrence: 1,
      kind: stuck.kind === "suspended" ? "resume" : stuck.kind,
      prompt: stuck.reason,
      since: updated_at,
      site: divergence?.site ?? null,
      choices: [],
      default: null,
      details: null,
      deadline: null,
      target: null,
      idempotency_key: null,
    },
  ];
}
