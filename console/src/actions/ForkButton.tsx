import { useState } from "react";
import { api, body, forRun, withJsonField } from "../api/client";
import { useCan } from "../api/session";
import type { Run, Schemas } from "../api/types";
import { navigate, runPath } from "../lib/router";
import { Checkbox, JsonField, TextArea, TextField } from "../ui/Field";
import { ActionDialog, DialogButton } from "./ActionDialog";

interface Props {
  run: Run;
  /** The first call that the fork makes again. Without it, the fork shares only the input. */
  call?: { seq: number; function: string; model?: string; result?: unknown };
}

export function ForkButton({ run, call }: Props) {
  const can = useCan();
  if (!can("fork_run")) return null;
  return (
    <DialogButton icon="fork" dialog={(close) => <ForkDialog run={run} call={call} onClose={close} />}>
      {call ? "Fork from here" : "Fork"}
    </DialogButton>
  );
}

function ForkDialog({ run, call, onClose }: Props & { onClose(): void }) {
  const recordedText = textOf(call);
  const [changesResult, setChangesResult] = useState(false);
  const [result, setResult] = useState(recordedText ?? JSON.stringify(call?.result ?? null, null, 2));
  const [model, setModel] = useState("");
  const [reuse, setReuse] = useState(false);

  async function fork() {
    // Seq 0 is the start, which is not seq 1 in a run that has called `continue_with`.
    const fields: Schemas["ForkRequest"] = { seq: call?.seq ?? 0, model: model.trim(), reuse };
    const json = recordedText === null ? result : JSON.stringify(result);
    const request = changesResult ? withJsonField(fields, "result", json) : { body: fields };
    const forked = await body(api.POST("/v1/runs/{run_id}/fork", { ...forRun(run.run_id), ...request }));
    navigate(runPath(forked.run_id));
    return `Forked as ${forked.run_id}.`;
  }

  const title = call ? `Fork from call ${call.seq}` : "Fork from the start";
  return (
    <ActionDialog title={title} confirm="Start the fork" action={fork} onClose={onClose}>
      <p className="muted">
        A new run shares {call ? "the calls before this one" : "the input"}, and is live from there. This run does not
        change.
      </p>
      <TextField
        label="Model"
        hint={`It is for ${call ? "this call, and later " : ""}calls that name no model. Leave it empty for no change.`}
        placeholder={call?.model ?? run.model ?? "provider:model"}
        autoCapitalize="off"
        value={model}
        onChange={setModel}
      />
      <div>
        <Checkbox checked={reuse} onChange={setReuse}>
          Reuse later results where they still apply
        </Checkbox>
        {call && (
          <Checkbox checked={changesResult} onChange={setChangesResult}>
            Give this call another result
          </Checkbox>
        )}
      </div>
      {changesResult &&
        (recordedText === null ? (
          <JsonField
            label="Result"
            hint="JSON. The call does not run."
            rows={7}
            required
            value={result}
            onChange={setResult}
          />
        ) : (
          <TextArea
            label="Result"
            hint="Plain text. The call does not run."
            rows={7}
            value={result}
            onChange={setResult}
          />
        ))}
    </ActionDialog>
  );
}

/** Return the call's result if a person would edit it as plain text: a string, or a model's reply with only text. */
function textOf(call: Props["call"]): string | null {
  if (typeof call?.result === "string") return call.result;
  if (call?.function !== "prompt") return null;
  const { content = [] } = (call.result ?? {}) as { content?: { type: string; text?: string }[] };
  return content.every((block) => block.type === "text") ? content.map((block) => block.text).join("") : null;
}
