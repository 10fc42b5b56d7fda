import { useState } from "react";
import { api } from "../../api/client";
import { Button } from "../../ui/Button";
import { Checkbox, TextField } from "../../ui/Field";
import { type DecisionProps, naming, submitting } from "./decision";

export function Approval({ wait, decide }: DecisionProps) {
  const [always, setAlways] = useState(false);
  const [isDenying, setDenying] = useState(false);
  const [reason, setReason] = useState("");

  const approve = () => decide("Approved", () => api.POST("/v1/runs/{run_id}/approve", naming(wait, { always })));
  const deny = () => decide("Denied", () => api.POST("/v1/runs/{run_id}/deny", naming(wait, { reason })), "bad");

  if (isDenying) {
    return (
      <form className="stack" onSubmit={submitting(deny)}>
        <TextField
          label="Reason"
          hint="Optional. The agent is told this."
          autoFocus
          value={reason}
          onChange={setReason}
        />
        <div className="wait-buttons">
          <Button onClick={() => setDenying(false)}>Go back</Button>
          <Button type="submit" variant="danger">
            Deny the call
          </Button>
        </div>
      </form>
    );
  }
  return (
    <div className="wait-line">
      <Checkbox checked={always} onChange={setAlways}>
        Also approve every other <code>{wait.target}</code> in this run
      </Checkbox>
      <div className="wait-buttons">
        <Button onClick={() => setDenying(true)}>Deny…</Button>
        <Button variant="primary" icon="check" onClick={approve}>
          Approve
        </Button>
      </div>
    </div>
  );
}
