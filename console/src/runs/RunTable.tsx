import "./RunTable.css";
import { needsPerson } from "../actions/waits/WaitCard";
import type { ListedRun } from "../api/types";
import { capitalized, cost, duration, number } from "../lib/format";
import { runPath } from "../lib/router";
import { Labels, StatusBadge, type Tone } from "../ui/Badge";
import { Icon, type IconName } from "../ui/Icon";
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
            <th className="runs-note">Wait or error</th>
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

function Note({ run }: { run: ListedRun }) {
  const note = noteOn(run);
  if (!note) return null;
  return (
    <p data-tone={note.tone}>
      {note.icon && <Icon name={note.icon} size={14} />} <Visible text={note.text} />
      {note.deadline && (
        <>
          , ends <Time at={note.deadline} />
        </>
      )}
    </p>
  );
}

/** What a run waits for, or else why it has its status. */
function noteOn(run: ListedRun): { text: string; icon?: IconName; tone?: Tone; deadline?: string | null } | null {
  const { stuck, error, waiting_for: wait, reason, held_by, forked_from } = run;
  if (run.cancelling) return { text: "Cancelled, and cleaning up" };
  if (error) return { text: error, icon: "alert", tone: "bad" };
  if (stuck) return { text: stuck.reason, icon: "alert", tone: "bad" };
  if (wait && needsPerson(wait)) return { text: wait.prompt, icon: "user", tone: "warn" };
  if (wait) return { text: wait.prompt, icon: "clock", deadline: wait.deadline };
  if (reason) return { text: capitalized(reason) };
  if (held_by) return { text: `Held by ${held_by}`, icon: "clock" };
  return forked_from && { text: `A fork of ${forked_from.run_id}`, icon: "fork" };
}
