import { api, forRun } from "../../api/client";
import { Button } from "../../ui/Button";
import { CancelButton } from "../CancelButton";
import { type DecisionProps, requireSameRun } from "./decision";

/** A run that lacks a worker, or its own process, is not helped by resuming it. */
const RESUMABLE = ["resume", "diverged"];

export function Unstick({ wait, decide }: DecisionProps) {
  const resume = () =>
    decide("Resumed", async () => {
      await requireSameRun(wait);
      await api.POST("/v1/runs/{run_id}/resume", { ...forRun(wait.run_id), body: {} });
    });
  return (
    <div className="wait-buttons">
      <CancelButton runId={wait.run_id} check={() => requireSameRun(wait)} />
      {RESUMABLE.includes(wait.kind) && (
        <Button variant="primary" icon="play" onClick={resume}>
          Resume
        </Button>
      )}
    </div>
  );
}
