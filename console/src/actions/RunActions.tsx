import { api, forRun } from "../api/client";
import { useCan } from "../api/session";
import type { Run } from "../api/types";
import { navigate } from "../lib/router";
import { isFinished } from "../run/data/types";
import { ActionButton, ActionDialog, DialogButton } from "./ActionDialog";
import { CancelButton } from "./CancelButton";
import { ForkButton } from "./ForkButton";
import { canDelete, canPause, canResume, canRetry } from "./runState";
import { SignalButton } from "./SignalButton";

/** A button for each thing that this person can do to this run now. */
export function RunActions({ run }: { run: Run }) {
  const can = useCan();
  const target = forRun(run.run_id);

  async function pause() {
    await api.POST("/v1/runs/{run_id}/pause", target);
    return "The run is held before its next call.";
  }

  async function resume() {
    await api.POST("/v1/runs/{run_id}/resume", { ...target, body: {} });
    return "Resumed.";
  }

  async function retry() {
    await api.POST("/v1/runs/{run_id}/resume", { ...target, body: { retry_failed: true } });
    return "Retrying from the call that failed.";
  }

  return (
    <div className="row">
      {can("resume") && canResume(run) && (
        <ActionButton variant="primary" icon="play" action={resume}>
          Resume
        </ActionButton>
      )}
      {can("resume") && canRetry(run) && (
        <ActionButton variant="primary" icon="retry" action={retry}>
          Retry
        </ActionButton>
      )}
      {can("send_signal") && !isFinished(run) && <SignalButton run={run} />}
      {can("pause") && canPause(run) && (
        <ActionButton icon="pause" action={pause}>
          Pause
        </ActionButton>
      )}
      <ForkButton run={run} />
      {can("cancel") && !isFinished(run) && <CancelButton runId={run.run_id} isCancelling={run.cancelling} />}
      {can("delete_run") && canDelete(run) && <DeleteButton runId={run.run_id} />}
    </div>
  );
}

function DeleteButton({ runId }: { runId: string }) {
  async function remove() {
    await api.DELETE("/v1/runs/{run_id}", forRun(runId));
    navigate("/runs", { replace: true });
    return `Deleted ${runId}.`;
  }

  return (
    <DialogButton
      icon="trash"
      dialog={(close) => (
        <ActionDialog title="Delete this run?" confirm="Delete the run" isDestructive action={remove} onClose={close}>
          <p>
            This removes <code>{runId}</code> with its calls, its files and its children. It cannot be undone.
          </p>
        </ActionDialog>
      )}
    >
      Delete
    </DialogButton>
  );
}
