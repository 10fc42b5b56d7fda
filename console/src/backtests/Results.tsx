import "./Results.css";
import type { Schemas } from "../api/types";
import { count, dollars, number } from "../lib/format";
import { IS_REPORT, useAddress } from "../lib/router";
import { StatusBadge } from "../ui/Badge";
import { Figures } from "../ui/Figures";
import { Page } from "../ui/Page";
import { Pager } from "../ui/Pager";
import { ErrorNotice, Notice } from "../ui/States";
import { Visible } from "../ui/Visible";
import { Cases, OUTCOMES, type Outcome } from "./Cases";
import { Measures } from "./Measures";

const CASES_PER_PAGE = 100;
const ALWAYS_COUNTED: Outcome[] = ["failed", "needs_tool", "same"];

interface ResultsProps {
  results: Schemas["BacktestResults"];
  /** Whether a link to this run would lead anywhere. */
  hasRun(run: string): boolean;
  error?: Error | null;
}

/** What a backtest has shown, in the console or in a report. */
export function Results({ results, hasRun, error = null }: ResultsProps) {
  const { backtest, summary } = results;
  const start = Number(useAddress().query.get("page")) || 0;
  const { cases, next_page } = IS_REPORT ? pageOf(results.cases, start) : results;
  const counted = [...ALWAYS_COUNTED, ...(backtest.has_scorer ? ["better", "worse"] : ["changed"])];
  const figures = (Object.keys(OUTCOMES) as Outcome[])
    .filter((outcome) => summary.outcomes[outcome] || counted.includes(outcome))
    .map((outcome) => [OUTCOMES[outcome].title, number(summary.outcomes[outcome] ?? 0)]);
  if (summary.not_run) figures.push([backtest.status === "running" ? "To go" : "Not run", number(summary.not_run)]);
  return (
    <Page title={backtest.id} tools={<StatusBadge status={backtest.status} />}>
      <ErrorNotice error={error} />
      <p className="muted backtest-facts">
        <Visible text={backtest.agent + (backtest.model && ` with ${backtest.model}`)} />, against{" "}
        {count(backtest.cases, "recorded run")}. It has paid {dollars(backtest.cost_usd)}
        {backtest.budget_usd !== null && ` of its budget of ${dollars(backtest.budget_usd)}`}.
      </p>
      {backtest.waiting_for && (
        <Notice>
          It waits for <Visible text={backtest.waiting_for} />.
        </Notice>
      )}
      <Figures figures={Object.fromEntries(figures)} />
      <Measures summary={summary} hasBaseline={backtest.has_baseline} />
      <h2 className="backtest-heading">Cases, the worst first</h2>
      <Cases cases={cases} hasRun={hasRun} />
      {IS_REPORT && cases.some((each) => each.outcome !== "same" && !hasRun(each.new.run_id)) && (
        <p className="muted small">
          This file holds the runs of only the worst cases. <code>chidorictl ui</code> opens the others.
        </p>
      )}
      <Pager nextPage={next_page} />
    </Page>
  );
}

/** A report holds all the cases at once. */
function pageOf<Item>(all: Item[], start: number) {
  const stop = start + CASES_PER_PAGE;
  return { cases: all.slice(start, stop), next_page: stop < all.length ? String(stop) : null };
}
