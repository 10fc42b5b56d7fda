import { useMutation } from "@tanstack/react-query";
import { type SubmitEvent, useState } from "react";
import { api, forRun } from "../api/client";
import { navigate, runPath } from "../lib/router";
import { useShortcut } from "../lib/shortcuts";
import { Button, IconButton } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { TextField } from "../ui/Field";
import { ErrorNotice } from "../ui/States";

export function GoToRun() {
  const [isOpen, setOpen] = useState(false);
  useShortcut("g o", "Go to a run by its id", () => setOpen(true));
  return (
    <>
      <IconButton icon="search" label="Go to a run" onClick={() => setOpen(true)} />
      {isOpen && <GoToRunDialog onClose={() => setOpen(false)} />}
    </>
  );
}

function GoToRunDialog({ onClose }: { onClose(): void }) {
  const [id, setId] = useState("");
  const { mutate, error } = useMutation({
    mutationFn: (runId: string) => api.GET("/v1/runs/{run_id}", forRun(runId)),
    onSuccess(_run, runId) {
      onClose();
      navigate(runPath(runId));
    },
  });

  function submit(event: SubmitEvent) {
    event.preventDefault();
    mutate(id.trim());
  }

  return (
    <Dialog title="Go to a run" onClose={onClose}>
      <form className="stack" onSubmit={submit}>
        <TextField label="Run id" className="mono" autoCapitalize="off" required value={id} onChange={setId} />
        <ErrorNotice error={error} />
        <div className="dialog-buttons">
          <Button type="submit" variant="primary">
            Open
          </Button>
        </div>
      </form>
    </Dialog>
  );
}
