import { useContext } from "react";
import type { Schemas } from "../api/types";
import { count, dateTime, duration, number } from "../lib/format";
import { IS_REPORT, runPath, withQuery } from "../lib/router";
import { Labels, StatusBadge } from "../ui/Badge";
import { Icon } from "../ui/Icon";
import { Link } from "../ui/Link";
import { Notice } from "../ui/States";
import { Time } from "../ui/Time";
import { Visible } from "../ui/Visible";
import { ActionsContext } from "./actions";
import { callAddress, compareAddress } from "./address";
import type { Calls } from "./data/progress";
import type { Crash, Overview } from "./data/types";
import { Cost } from "./parts/Cost";
import { WordDiff } from "./parts/Diff";
import { Facts, tokensInBrief, totalTokens } from "./parts/Facts";
import { Long } from "./parts/Long";
import { RunLink } from "./parts/RunLink";
import { useNow } from "./parts/screen";
import { RUN_ROW } from "./timeline/rows";

const FOR_A_PERSON = ["input", "approval", "doubt", "budget"];

interface Props {
  run: Overview;
  /** When `running_ms` was read. */
  readAtMs: number;
  calls: Calls;
  crashes: Crash[];
}

export function RunHeader({ run, readAtMs, calls, crashes }: Props) {
  const actions = useContext(ActionsContext);
  const isRunning = run.status === "running" && !IS_REPORT;
  const nowMs = useNow(isRunning);
  const path = runPath(run.run_id);
  return (
    <div className="run-header stack">
      <div className="run-title row">
        <h1>{run.run_id}</h1>
        <StatusBadge status={run.status} />
        <Labels labels={run.labels} />
        {actions && (
          <div className="run-actions row">
            <Link
              to={compareAddress(run.forked_from?.run_id ?? run.run_id, run.forked_from ? run.run_id : undefined)}
              className="button"
            >
              <Icon name="compare" />
              Compare
            </Link>
            <actions.OnRun run={run} />
          </div>
        )}
      </div>
      <Facts
        layout="figures"
        facts={[
          ["Agent", <Visible key="agent" text={run.agent} />],
          ["Cost", <Cost key="cost" run={run} calls={calls.bySeq} />],
          ["Tokens", totalTokens(run.token_usage) > 0 && tokensInBrief(run.token_usage)],
          ["Calls", number(run.calls)],
          ["Worked for", duration(run.running_ms + (isRunning ? Math.max(0, nowMs - readAtMs) : 0))],
          ["Started", IS_REPORT ? dateTime(run.created_at) : <Time key="time" at={run.created_at} />],
          [
            "Crashes",
            crashes.length > 0 && (
              <Link
                to={withQuery(path, { notable: 1 })}
              >{`${number(crashes.length)} crash${crashes.length > 1 ? "es" : ""}`}</Link>
            ),
          ],
          [
            "Warnings",
            run.warnings.length > 0 && (
              <Link to={withQuery(path, { call: RUN_ROW })}>{count(run.warnings.length, "warning")}</Link>
            ),
          ],
          ["Forked from", run.forked_from && <Origin {...run.forked_from} />],
          ["Started by", run.parent && <Origin {...run.parent} />],
        ]}
      />
      <Stopped run={run} hasCards={actions !== null} />
      {actions && <actions.OnWaits run={run} />}
    </div>
  );
}

function Origin({ run_id, seq }: { run_id: string; seq: number }) {
  if (!seq) return <RunLink runId={run_id} />;
  return (
    <RunLink runId={run_id} to={callAddress(run_id, seq)}>
      {run_id}, call {seq}
    </RunLink>
  );
}

/** Why the run has stopped, unless the cards of what it needs from a person say so. */
function Stopped({ run, hasCards }: { run: Overview; hasCards: boolean }) {
  const isOnCards = hasCards && (run.stuck || run.waits.some(({ kind }) => FOR_A_PERSON.includes(kind)));
  const words = run.reason ?? run.stuck?.reason;
  if (run.rerun) return <Notice tone="accent">{`Replaying turn ${run.rerun.turn} of ${run.rerun.turns}.`}</Notice>;
  if (run.status === "diverged" && run.divergence) return <Diverged divergence={run.divergence} hasCards={hasCards} />;
  if (!words || isOnCards) return null;
  const isFailed = run.status === "failed";
  return (
    <Notice tone={isFailed ? "bad" : "warn"}>
      <Long text={words} isShort>
        <p className="prose">
          {run.waits.length > 0 && <b>Waiting: </b>}
          {words}
          {run.site && <code className="muted"> at {run.site}</code>}{" "}
          {isFailed && (
            <Link to={withQuery(runPath(run.run_id), { call: run.failed_seq ?? RUN_ROW })}>Show the failure</Link>
          )}
        </p>
      </Long>
    </Notice>
  );
}

/** Without `hasCards`, nothing else on the page has the summary. */
function Diverged({ divergence, hasCards }: { divergence: Schemas["Divergence"]; hasCards: boolean }) {
  const { summary, path, diff, hint } = divergence;
  if (hasCards && !diff && !hint) return null;
  return (
    <Notice tone="bad">
      <p className="prose">
        <b>Differed on replay: </b>
        <Visible text={[!hasCards && summary, path].filter(Boolean).join("; ")} />
      </p>
      {diff && <WordDiff text={diff} />}
      {hint && <p className="prose">{hint}</p>}
    </Notice>
  );
}
