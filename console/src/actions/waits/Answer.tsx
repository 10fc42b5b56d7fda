import { useState } from "react";
import { api } from "../../api/client";
import { Button } from "../../ui/Button";
import { TextArea } from "../../ui/Field";
import { Visible } from "../../ui/Visible";
import { type DecisionProps, naming, submitting } from "./decision";

export function Answer({ wait, decide }: DecisionProps) {
  const [text, setText] = useState(wait.default ?? "");
  const send = (answer: string) =>
    decide("Answered", () => api.POST("/v1/runs/{run_id}/answer", naming(wait, { answer })));

  if (wait.choices.length) {
    return (
      <div className="wait-buttons">
        {wait.choices.map((choice) => (
          <Button key={choice} onClick={() => send(choice)}>
            <span>
              <Visible text={choice} />
              {choice === wait.default && <span className="muted"> (default)</span>}
            </span>
          </Button>
        ))}
      </div>
    );
  }
  return (
    <form className="stack" onSubmit={submitting(() => send(text))}>
      <TextArea label="Your answer" required={wait.default !== ""} value={text} onChange={setText} />
      <div className="wait-buttons">
        <Button type="submit" variant="primary" icon="send">
          Answer
        </Button>
      </div>
    </form>
  );
}
