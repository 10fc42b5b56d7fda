import { useState } from "react";
import { api, withJsonField } from "../../api/client";
import { Button } from "../../ui/Button";
import { JsonField, TextField } from "../../ui/Field";
import { type DecisionProps, naming, submitting } from "./decision";

const PATH = "/v1/runs/{run_id}/resolve";
const WAYS = [
  { way: "result", choice: "It happened", confirm: "Record the result" },
  { way: "retry", choice: "Run it again", confirm: "Run the call again" },
  { way: "fail", choice: "Fail it", confirm: "Fail the call" },
] as const;

/** Deciding a call that was interrupted, and may or may not have had its effect. */
export function Resolution({ wait, decide }: DecisionProps) {
  const [chosen, choose] = useState<(typeof WAYS)[number]>();
  const [result, setResult] = useState("null");
  const [message, setMessage] = useState("");

  function resolve() {
    if (chosen?.way === "result") {
      const request = naming(wait, { result: null });
      decide("Result recorded", () => api.POST(PATH, { ...request, ...withJsonField(request.body, "result", result) }));
    } else if (chosen?.way === "retry") {
      decide("Running again", () => api.POST(PATH, naming(wait, { retry: true })));
    } else if (chosen?.way === "fail") {
      decide("Call failed", () => api.POST(PATH, naming(wait, { fail: message })), "bad");
    }
  }

  return (
    <form className="stack" onSubmit={submitting(resolve)}>
      <div className="wait-buttons">
        {WAYS.map((each) => (
          <Button key={each.way} aria-pressed={each === chosen} onClick={() => choose(each)}>
            {each.choice}
          </Button>
        ))}
      </div>
      {chosen?.way === "result" && (
        <JsonField
          label="Result"
          hint="What the call returned, as JSON."
          required
          value={result}
          onChange={setResult}
        />
      )}
      {chosen?.way === "retry" && <p>If the first attempt did have its effect, the effect may happen twice.</p>}
      {chosen?.way === "fail" && (
        <TextField
          label="Message"
          hint="The agent gets it as an error."
          required
          value={message}
          onChange={setMessage}
        />
      )}
      {chosen && (
        <div className="wait-buttons">
          <Button type="submit" variant="primary">
            {chosen.confirm}
          </Button>
        </div>
      )}
    </form>
  );
}
