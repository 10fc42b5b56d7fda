/** Arranging spending for a chart: the few names that cost most, and the rest as one. */

import type { Schemas } from "../api/types";

export type Period = Schemas["PeriodSpend"];
export type Grouping = "agents" | "models";

export interface Series {
  name: string;
  colour: string;
  costIn(period: Period): number;
}

const NAMED = 5;

export function seriesOf(total: Period, grouping: Grouping): Series[] {
  const names = total[grouping].map(({ name }) => name);
  const series = (name: string, rank: number, members: Set<string>): Series => ({
    name,
    colour: colourOf(rank),
    costIn: (period) =>
      period[grouping].reduce((sum, each) => sum + (members.has(each.name) ? each.known_cost_usd : 0), 0),
  });
  const named = names.slice(0, NAMED).map((name, rank) => series(name, rank, new Set([name])));
  return names.length > NAMED ? [...named, series("All others", NAMED, new Set(names.slice(NAMED)))] : named;
}

export function colourOf(rank: number): string {
  return `var(--series-${Math.min(rank, NAMED)})`;
}

/** Round values from zero up to the first that is at least `highest`. */
export function ticksUpTo(highest: number): number[] {
  const rough = (highest || 1) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  return Array.from({ length: Math.ceil((highest || 1) / step) + 1 }, (_, index) => index * step);
}
