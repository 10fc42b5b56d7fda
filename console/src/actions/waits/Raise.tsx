import { useState } from "react";
import { api, forRun } from "../../api/client";
import { Button } from "../../ui/Button";
import { TextField } from "../../ui/Field";
import { type DecisionProps, requireSameRun, submitting } from "./decision";

/** Raising the budget, or the limit on calls, that a run has reached. */
export function Raise({ wait, decide }: DecisionProps) {
  const [limit, setLimit] = useState("");
  const isMoney = wait.target === "budget";

  function raise() {
    const body = isMoney ? { budget_usd: Number(limit) } : { max_calls: Number(limit) };
    decide("Limit set", async () => {
      await requireSameRun(wait);
      await api.POST("/v1/runs/{run_id}/resume", { ...forRun(payerOf(wait.run_id)), body });
    });
  }

  return (
    <form className="wait-line" onSubmit={submitting(raise)}>
      <TextField
        label={isMoney ? "New total budget, in US dollars" : "New limit on calls"}
        type="number"
        inputMode={isMoney ? "decimal" : "numeric"}
        min={0}
        step={isMoney ? "any" : 1}
        required
        value={limit}
        onChange={setLimit}
      />
      <div className="wait-buttons">
        <Button type="submit" variant="primary" icon="play">
          Raise and resume
        </Button>
      </div>
    </form>
  );
}

/** A top-level run pays for its children, whose ids begin with its own. A branch that was rerun pays for itself. */
function payerOf(runId: string): string {
  return runId.includes("-rerun-") ? runId : runId.replace(/-op\d+-.*/, "");
}
