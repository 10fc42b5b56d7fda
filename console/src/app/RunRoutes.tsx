import { ForkButton } from "../actions/ForkButton";
import { RunActions } from "../actions/RunActions";
import { RunWaits } from "../actions/RunWaits";
import { jsonProblem, parseJson } from "../lib/json";
import { type Actions, ActionsContext } from "../run/actions";
import { ComparePage } from "../run/compare/ComparePage";
import { fromDaemon } from "../run/data/fromDaemon";
import { RunDataContext } from "../run/data/runData";
import type { CallDetail, Part } from "../run/data/types";
import { RunPage } from "../run/RunPage";

const ACTIONS: Actions = {
  OnRun: RunActions,
  OnWaits: RunWaits,
  OnCall: ({ run, detail }) =>
    // A fork can start only at one of the run's own calls.
    (detail.call.child_id ?? run.run_id) === run.run_id && (
      <ForkButton run={run} call={{ ...detail.call, result: resultOf(detail) }} />
    ),
};

/** The view of a run, live and with its actions. Without a run, it is the comparison of two. */
export function RunRoutes({ runId }: { runId?: string }) {
  return (
    <RunDataContext value={fromDaemon}>
      {runId ? (
        <ActionsContext value={ACTIONS}>
          <RunPage key={runId} runId={runId} />
        </ActionsContext>
      ) : (
        <ComparePage />
      )}
    </RunDataContext>
  );
}

/** The result that a person starts from when they give a fork another. */
function resultOf({ call, turn, result }: CallDetail): unknown {
  if (!turn) return parseJson(result ?? "null");
  // A provider refuses a history in which two tool calls have the same id.
  return { content: turn.reply?.parts.flatMap((part, index) => blocksOf(part, `call-${call.seq}-${index}`)) ?? [] };
}

function blocksOf({ kind, name, text }: Part, id: string): object[] {
  if (kind === "text") return [{ type: "text", text }];
  const input = jsonProblem(text) ? text : parseJson(text);
  return kind === "call" ? [{ type: "tool_call", id, name, input }] : [];
}
