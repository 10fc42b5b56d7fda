/** The filters of the list of runs, which live in its address. */

import type { operations } from "../api/schema";
import { type QueryValues, setQuery } from "../lib/router";

type ApiFilters = NonNullable<operations["count_runs"]["parameters"]["query"]>;
export type Status = NonNullable<ApiFilters["status"]>[number];

export const STATUSES: Status[] = [
  "running",
  "pending",
  "sleeping",
  "paused",
  "interrupted",
  "diverged",
  "failed",
  "cancelled",
  "completed",
];

const HOUR_MS = 3_600_000;
export const PERIODS = [
  { name: "1h", title: "Last hour", ms: HOUR_MS },
  { name: "24h", title: "Last 24 hours", ms: 24 * HOUR_MS },
  { name: "7d", title: "Last 7 days", ms: 7 * 24 * HOUR_MS },
  { name: "30d", title: "Last 30 days", ms: 30 * 24 * HOUR_MS },
];

export interface Filters {
  status: Status[];
  agent: string;
  label: string[];
  /** The name of a period that ends now. */
  within: string;
  since: string;
  until: string;
  children: boolean;
}

export function filtersOf(query: URLSearchParams): Filters {
  return {
    status: query.getAll("status") as Status[], // The daemon checks them, and says what is wrong.
    agent: query.get("agent") ?? "",
    label: query.getAll("label"),
    within: query.get("within") ?? "",
    since: query.get("since") ?? "",
    until: query.get("until") ?? "",
    children: query.has("children"),
  };
}

export function isFiltered({ status, agent, label, within, since, until }: Filters): boolean {
  return Boolean(status.length || agent || label.length || within || since || until);
}

/** Other filters give another list, so this also returns to the first page. */
export function changeFilters(changes: QueryValues, options?: { replace?: boolean }): void {
  setQuery({ ...changes, page: null }, options);
}

export function forApi({ status, agent, label, within, since, until, children }: Filters): ApiFilters {
  const period = PERIODS.find(({ name }) => name === within);
  return {
    status,
    agent,
    label,
    children,
    since: period ? new Date(Date.now() - period.ms).toISOString() : since || undefined,
    until: until || undefined,
  };
}
