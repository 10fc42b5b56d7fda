import { cost, dollars } from "../../lib/format";
import type { Call, Overview } from "../data/types";

/** What the calls that a fork shares have cost its origin. This is no part of the fork's own cost. */
export function inheritedCost(calls: ReadonlyMap<number, Call>): number {
  let total = 0;
  for (const call of calls.values()) total += call.inherited ? (call.cost_usd ?? 0) : 0;
  return total;
}

export function Cost({ run, calls }: { run: Overview; calls: ReadonlyMap<number, Call> }) {
  const inherited = run.forked_from ? inheritedCost(calls) : 0;
  return (
    <>
      {cost(run)} {inherited > 0 && <small>+ {dollars(inherited)} inherited</small>}
    </>
  );
}
