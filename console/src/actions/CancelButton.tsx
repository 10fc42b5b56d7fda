import { useState } from "react";
import { api, forRun } from "../api/client";
import { Checkbox } from "../ui/Field";
import { ActionDialog, DialogButton } from "./ActionDialog";

interface Props {
  runId: string;
  /** The run is cleaning up already, so all that is left is to cut that short. */
  isCancelling?: boolean;
  /** This is awaited first, and may throw to leave the run alone. */
  check?(): Promise<void>;
}

export function CancelButton(props: Props) {
  return (
    <DialogButton icon="stop" dialog={(close) => <CancelDialog {...props} onClose={close} />}>
      {props.isCancelling ? "Stop now" : "Cancel run"}
    </DialogButton>
  );
}

function CancelDialog({ runId, isCancelling = false, check, onClose }: Props & { onClose(): void }) {
  const [force, setForce] = useState(isCancelling);

  async function cancel() {
    await check?.();
    await api.POST("/v1/runs/{run_id}/cancel", { ...forRun(runId), body: { force } });
    return `Cancelled ${runId}.`;
  }

  return (
    <ActionDialog title="Cancel this run?" confirm="Cancel the run" isDestructive action={cancel} onClose={onClose}>
      <p>
        This ends <code>{runId}</code> and its children. A cancelled run cannot be resumed.
      </p>
      <Checkbox checked={force} onChange={setForce}>
        End it at once, with no time to clean up
      </Checkbox>
    </ActionDialog>
  );
}
