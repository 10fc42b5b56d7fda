import type { Schemas } from "../api/types";
import { compareAddress } from "../run/address";
import { WordDiff } from "../run/parts/Diff";
import { Badge, type Tone } from "../ui/Badge";
import { Link } from "../ui/Link";
import { type Column, Table } from "../ui/Table";
import { Visible } from "../ui/Visible";
import { amount } from "./format";

type Case = Schemas["RankedCase"];
export type Outcome = Case["outcome"];

export const OUTCOMES: Record<Outcome, { title: string; tone: Tone }> = {
  failed: { title: "Failed", tone: "bad" },
  needs_tool: { title: "Needs a tool", tone: "warn" },
  worse: { title: "Worse", tone: "bad" },
  mixed: { title: "Mixed", tone: "warn" },
  changed: { title: "Changed", tone: "accent" },
  better: { title: "Better", tone: "good" },
  same: { title: "Same", tone: "neutral" },
};

export function Cases({ cases, hasRun }: { cases: Case[]; hasRun(run: string): boolean }) {
  if (!cases.length) return <p className="muted">No case has finished.</p>;
  const columns: Column<Case>[] = [
    { title: "Recorded run", cell: (each) => <Links each={each} hasRun={hasRun} /> },
    { title: "Result", cell: ({ outcome }) => <Badge tone={OUTCOMES[outcome].tone}>{OUTCOMES[outcome].title}</Badge> },
    ...(cases.some((each) => Object.keys(each.scores).length) ? [{ title: "Scores", cell: scores }] : []),
    { title: "First change", cell: firstChange },
  ];
  return (
    <div className="backtest-cases">
      <Table label="Cases" columns={columns} rows={cases} keyOf={(each) => `${each.run_id} ${each.new.run_id}`} />
    </div>
  );
}

function Links({ each, hasRun }: { each: Case; hasRun(run: string): boolean }) {
  const name = <Visible text={each.run_id} />;
  if (!hasRun(each.old.run_id) || !hasRun(each.new.run_id)) return <span className="mono">{name}</span>;
  return (
    <>
      <Link to={compareAddress(each.old.run_id, each.new.run_id)} className="mono">
        {name}
      </Link>
      {each.baseline && (
        <Link
          to={compareAddress(each.old.run_id, each.baseline.run_id)}
          className="small backtest-baseline"
          aria-label={`Baseline of ${each.run_id}`}
        >
          Baseline
        </Link>
      )}
    </>
  );
}

function scores(each: Case) {
  return Object.entries(each.scores).map(([name, now]) => {
    const before = each.old.scores[name];
    return (
      <div key={name} className="backtest-score">
        <span className="muted">
          <Visible text={name} />
        </span>{" "}
        {before === undefined || before === now ? "" : `${amount(before, "score")} → `}
        {amount(now, "score")}
      </div>
    );
  });
}

function firstChange({ reason, first_change }: Case) {
  return (
    <>
      {reason && (
        <p>
          <Visible text={reason} />
        </p>
      )}
      {first_change && <WordDiff text={first_change.summary} />}
    </>
  );
}
