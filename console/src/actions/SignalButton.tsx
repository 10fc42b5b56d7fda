import { useState } from "react";
import { api, body } from "../api/client";
import type { Run } from "../api/types";
import { JsonField, TextField } from "../ui/Field";
import { Visible } from "../ui/Visible";
import { ActionDialog, DialogButton } from "./ActionDialog";

export function SignalButton({ run }: { run: Run }) {
  return (
    <DialogButton icon="send" dialog={(close) => <SignalDialog run={run} onClose={close} />}>
      Signal
    </DialogButton>
  );
}

function SignalDialog({ run, onClose }: { run: Run; onClose(): void }) {
  const awaited = run.waits
    .filter((wait) => wait.kind === "signal" && wait.run_id === run.run_id)
    .flatMap((wait) => wait.choices);
  const [name, setName] = useState(awaited[0] ?? "");
  const [payload, setPayload] = useState("");
  const [key, setKey] = useState(() => `console-${crypto.getRandomValues(new BigUint64Array(1))[0]?.toString(36)}`);

  async function send() {
    const { duplicate } = await body(
      api.POST("/v1/runs/{run_id}/signals/{name}", {
        params: { path: { run_id: run.run_id, name }, header: { "Idempotency-Key": key } },
        body: payload.trim() || "null",
        bodySerializer: String,
      }),
    );
    if (duplicate) throw new Error("A signal with this key had been sent already. To send another, change the key.");
    return "The signal is sent.";
  }

  return (
    <ActionDialog title="Send a signal" confirm="Send" action={send} onClose={onClose}>
      <TextField
        label="Name"
        hint={awaited.length > 0 && <Visible text={`The run waits for ${awaited.join(" or ")}.`} />}
        autoCapitalize="off"
        required
        value={name}
        onChange={setName}
      />
      <JsonField label="Payload" hint="JSON. Leave it empty for null." value={payload} onChange={setPayload} />
      <TextField
        label="Idempotency key"
        hint="Only the first signal with this key counts, so sending again after an error is safe."
        className="mono"
        pattern="[ -~]*"
        value={key}
        onChange={setKey}
      />
    </ActionDialog>
  );
}
