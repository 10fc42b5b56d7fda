import "./RunTable.css";
import { needsPerson } from "../actions/waits/WaitCard";
import type { ListedRun } from "../api/types";
import { capitalized, cost, duration, number } from "../lib/format";
import { runPath } from "../lib/router";
import { Labels, StatusBadge } from "../ui/Badge";
import { Icon } from "../ui/Icon";
import { Link } from "../ui/Link";
import { Time } from "../ui/Time";
import { Visible } from "../ui/Visible";

interface Props {
  runs: ListedRun[];
  /** The ids of the runs that are ticked, to be compared. */
  selected: string[];
  onToggle(runId: string): void;
}

export function RunTable({ runs, selected, onToggle }: Props) {
  return (
    <div className="runs card">
      <table aria-label="Runs">
        <thead>
          <tr>
            <th className="runs-select">
              <span className="visually-hidden">Compare</span>
            </th>
            <th className="runs-status">Status</th>
            <th className="runs-name">Run</th>
            <th className="runs-note">Waiting for</th>
            <th className="runs-calls">Calls</th>
            <th className="runs-time">Run time</th>
            <th className="runs-cost">Cost</th>
            <th className="runs-started">Started</th>
          </tr>
        </thead>
        <tbody>
          {runs.map((run) => (
            <tr key={run.run_id}>
              <td className="runs-select">
                <input
                  type="checkbox"
                  aria-label={`Compare ${run.run_id}`}
                  checked={selected.includes(run.run_id)}
                  onChange={() => onToggle(run.run_id)}
                />
              </td>
              <td className="runs-status">
                <StatusBadge status={run.status} />
              </td>
              <td className="runs-name">
                <Link to={runPath(run.run_id)} className="runs-link">
                  <strong className="truncate">
                    <Visible text={run.agent} />
                  </strong>{" "}
                  <span className="mono muted truncate">{run.run_id}</span>
                </Link>
                <Labels labels={run.labels} />
              </td>
              <td className="runs-note">
                <Note run={run} />
              </td>
              <td className="runs-calls">{number(run.calls)}</td>
              <td className="runs-time">{duration(run.running_ms)}</td>
              <td className="runs-cost" data-zero={run.cost_usd === 0}>
                {cost(run)}
              </td>
              <td className="runs-started">
                <Time at={run.created_at} />
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

/** What a run waits for, or else why it has its status. */
function Note({ run }: { run: ListedRun }) {
  const { stuck, waiting_for: wait } = run;
  if (run.cancelling) return <p>Cancelled, and cleaning up</p>;
  if (stuck || (wait && needsPerson(wait))) {
    return (
      <p data-tone={stuck ? "bad" : "warn"}>
        <Icon name={stuck ? "alert" : "user"} size={14} /> <Visible text={stuck?.reason ?? wait?.prompt ?? ""} />
      </p>
    );
  }
  if (wait) {
    return (
      <p>
        <Icon name="clock" size={14} /> <Visible text={wait.prompt} />
        {wait.deadline && (
          <>
            , ends <Time at={wait.deadline} />
          </>
        )}
      </p>
    );
  }
  const origin = run.forked_from && `a fork of ${run.forked_from.run_id}`;
  const text = run.error ?? run.reason ?? (run.held_by && `held by ${run.held_by}`) ?? origin;
  return (
    text && (
      <p>
        <Visible text={capitalized(text)} />
      </p>
    )
  );
}
