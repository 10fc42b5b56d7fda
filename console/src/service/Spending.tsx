import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { api, body } from "../api/client";
import type { Schemas } from "../api/types";
import { compact, cost, count, dollars, number } from "../lib/format";
import { setQuery, useAddress, withQuery } from "../lib/router";
import { Figures } from "../ui/Figures";
import { Link } from "../ui/Link";
import { Empty, Loaded, Notice } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { Visible } from "../ui/Visible";
import { SpendingChart, Swatch } from "./SpendingChart";
import { colourOf, type Grouping, type Period, seriesOf } from "./series";

const HOUR_MS = 3_600_000;
const RANGES = [
  { name: "24h", title: "Last 24 hours", bucket: "hour", hoursBack: 23 },
  { name: "7d", title: "Last 7 days", bucket: "day", hoursBack: 6 * 24 },
  { name: "30d", title: "Last 30 days", bucket: "day", hoursBack: 29 * 24 },
  { name: "90d", title: "Last 90 days", bucket: "day", hoursBack: 89 * 24 },
] as const;
const BUCKET_NAMES = {
  hour: new Intl.DateTimeFormat(undefined, { hour: "numeric", minute: "2-digit" }),
  day: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" }),
};

export function Spending() {
  const { query: choices } = useAddress();
  const range = RANGES.find(({ name }) => name === choices.get("within")) ?? RANGES[2];
  const grouping = choices.get("by") === "models" ? "models" : "agents";
  const query = useQuery({
    queryKey: ["spending", range.name],
    async queryFn({ signal }) {
      const { bucket, hoursBack } = range;
      const since = new Date(Date.now() - hoursBack * HOUR_MS).toISOString();
      const tz = Intl.DateTimeFormat().resolvedOptions().timeZone;
      return { bucket, ...(await body(api.GET("/v1/spending", { params: { query: { bucket, since, tz } }, signal }))) };
    },
    refetchInterval: 30_000,
    placeholderData: keepPreviousData,
  });

  return (
    <>
      <div className="row">
        <select aria-label="Period" value={range.name} onChange={(event) => setQuery({ within: event.target.value })}>
          {RANGES.map(({ name, title }) => (
            <option key={name} value={name}>
              {title}
            </option>
          ))}
        </select>
        <select aria-label="Group" value={grouping} onChange={(event) => setQuery({ by: event.target.value })}>
          <option value="agents">By agent</option>
          <option value="models">By model</option>
        </select>
      </div>
      <Loaded query={query}>
        {(spending) =>
          spending.total.requests ? (
            <Breakdown {...spending} grouping={grouping} />
          ) : (
            <Empty icon="chart" title="Nothing was spent">
              <p>No run made a request to a model in this period.</p>
            </Empty>
          )
        }
      </Loaded>
    </>
  );
}

interface BreakdownProps {
  total: Period;
  buckets: Period[];
  bucket: "hour" | "day";
  grouping: Grouping;
}

function Breakdown({ total, buckets, bucket, grouping }: BreakdownProps) {
  const series = seriesOf(total, grouping);
  const nameOf = ({ start }: Period) => BUCKET_NAMES[bucket].format(new Date(start));
  const caption = `Spending in each ${bucket}`;
  const overTime: Column<Period>[] = [
    { title: bucket === "day" ? "Day" : "Hour", cell: nameOf },
    ...series.map(({ name, costIn }) => ({
      title: name,
      isNumeric: true,
      cell: (period: Period) => dollars(costIn(period)),
    })),
    { title: "Total", isNumeric: true, cell: cost },
  ];
  return (
    <>
      <Figures
        figures={{
          [total.unpriced_requests ? "Spent, at least" : "Spent"]: dollars(total.known_cost_usd),
          Requests: number(total.requests),
          "Tokens in": compact(tokensIn(total)),
          "Tokens out": compact(total.token_usage.output_tokens),
        }}
      />
      {total.unpriced_requests > 0 && (
        <Notice>The chart leaves out {count(total.unpriced_requests, "request")} of unknown price.</Notice>
      )}
      <SpendingChart
        description={`${caption}, ${cost(total)} in all. The tables below have the figures.`}
        {...{ total, buckets, series, nameOf }}
      />
      <Table label="Totals" columns={totalColumns(total, grouping)} rows={total[grouping]} keyOf={({ name }) => name} />
      <details className="chart-table">
        <summary>{caption}, as a table</summary>
        <Table label={caption} columns={overTime} rows={buckets.toReversed()} keyOf={({ start }) => start} />
      </details>
    </>
  );
}

function totalColumns(total: Period, grouping: Grouping): Column<Schemas["NamedSpend"]>[] {
  const ranks = new Map(total[grouping].map(({ name }, rank) => [name, rank]));
  const named = (name: string) =>
    grouping === "agents" ? (
      <Link to={withQuery("/runs", { agent: name })}>
        <Visible text={name} />
      </Link>
    ) : (
      <Visible text={name} />
    );
  return [
    {
      title: grouping === "agents" ? "Agent" : "Model",
      cell: ({ name }) => (
        <>
          <Swatch colour={colourOf(ranks.get(name) ?? 0)} />
          {named(name)}
        </>
      ),
    },
    { title: "Requests", isNumeric: true, cell: (each) => number(each.requests) },
    { title: "Tokens in", isNumeric: true, cell: (each) => compact(tokensIn(each)) },
    { title: "Tokens out", isNumeric: true, cell: (each) => compact(each.token_usage.output_tokens) },
    { title: "Cost", isNumeric: true, cell: cost },
  ];
}

function tokensIn({ token_usage: usage }: { token_usage: Schemas["TokenUsage"] }): number {
  return usage.input_tokens + usage.cache_read_tokens + usage.cache_creation_tokens;
}
