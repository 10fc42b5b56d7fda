import { useQuery } from "@tanstack/react-query";
import { type ReactNode, useState } from "react";
import { api, body, forRun } from "../../api/client";
import type { Wait } from "../../api/types";
import { Button } from "../../ui/Button";
import { Loaded } from "../../ui/States";
import { JsonText } from "../../ui/Value";
import { Visible } from "../../ui/Visible";

const CUT_OFF_AT = 65_536; // Lists cut details to this many characters, and add a note.
const SHORT = { characters: 2000, lines: 40 };
const PREVIEW_CHARACTERS = 240;

/**
 * A wait's details, followed by `children`, which decide it. Long details start folded, and then so do the children:
 * nobody can approve what is not on their screen.
 */
export function Details({ wait, isOver, children }: { wait: Wait; isOver?: boolean; children: ReactNode }) {
  // Raising a limit is not a judgement of the call that happened to reach it.
  const details = wait.kind === "budget" ? "" : (wait.details ?? "");
  const [isOpen, setOpen] = useState(details.length <= SHORT.characters && details.split("\n").length <= SHORT.lines);

  if (!isOpen) {
    return (
      <>
        <p className="value">
          <Visible text={details.slice(0, PREVIEW_CHARACTERS)} />…
        </p>
        <div className="wait-line">
          <p className="muted">{isOver ? "No longer waiting" : "Only the start is shown."}</p>
          <div className="wait-buttons">
            <Button icon="chevronDown" disabled={isOver} onClick={() => setOpen(true)}>
              Review all of it
            </Button>
          </div>
        </div>
      </>
    );
  }
  if (details.length > CUT_OFF_AT) return <WholeDetails wait={wait}>{children}</WholeDetails>;
  return (
    <>
      {details && <JsonText text={details} />}
      {children}
    </>
  );
}

function WholeDetails({ wait, children }: { wait: Wait; children: ReactNode }) {
  const query = useQuery({
    queryKey: ["details", wait.run_id, wait.seq, wait.occurrence, wait.since],
    staleTime: "static",
    async queryFn({ signal }) {
      const run = await body(api.GET("/v1/runs/{run_id}", { ...forRun(wait.run_id), signal }));
      const whole = run.waits.find(
        (each) => each.run_id === wait.run_id && each.seq === wait.seq && each.occurrence === wait.occurrence,
      );
      if (!whole?.details) throw new Error("The run no longer waits for this.");
      return whole.details;
    },
  });
  return (
    <Loaded query={query}>
      {(details) => (
        <>
          <JsonText text={details} />
          {children}
        </>
      )}
    </Loaded>
  );
}
