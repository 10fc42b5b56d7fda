import { useQuery } from "@tanstack/react-query";
import { api, body } from "../api/client";
import { POLL_MS } from "../api/queryClient";
import type { Schemas } from "../api/types";
import { dollars, number } from "../lib/format";
import { useAddress } from "../lib/router";
import { StatusBadge } from "../ui/Badge";
import { Link } from "../ui/Link";
import { Page } from "../ui/Page";
import { Pager } from "../ui/Pager";
import { Empty, Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { Visible } from "../ui/Visible";
import { Results } from "./Results";

const COLUMNS: Column<Schemas["Backtest"]>[] = [
  {
    title: "Backtest",
    cell: ({ id }) => (
      <Link to={`/backtests/${encodeURIComponent(id)}`} className="mono">
        {id}
      </Link>
    ),
  },
  { title: "Agent", cell: ({ agent }) => <Visible text={agent} /> },
  { title: "Model", cell: ({ model }) => model && <Visible text={model} /> },
  { title: "Status", cell: ({ status }) => <StatusBadge status={status} /> },
  { title: "Cases", isNumeric: true, cell: (each) => `${number(each.finished_cases)} of ${number(each.cases)}` },
  { title: "Paid", isNumeric: true, cell: (each) => dollars(each.cost_usd) },
  { title: "Started", isNumeric: true, cell: (each) => <Time at={new Date(each.created_at_ms).toISOString()} /> },
];

export function BacktestsPage() {
  const page = useAddress().query.get("page") ?? "0";
  const query = useQuery({
    queryKey: ["backtests", page],
    queryFn: ({ signal }) => body(api.GET("/v1/backtests", { params: { query: { page } }, signal })),
    refetchInterval: POLL_MS,
  });
  return (
    <Page title="Backtests">
      <Loaded query={query}>
        {({ backtests, next_page }) => (
          <>
            {backtests.length ? (
              <Table label="Backtests" columns={COLUMNS} rows={backtests} keyOf={({ id }) => id} />
            ) : (
              <Empty icon="compare" title="No backtests">
                <p>
                  <code>chidorictl backtest</code> tries new code or another model against recorded runs.
                </p>
              </Empty>
            )}
            <Pager nextPage={next_page} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

export function BacktestPage({ id }: { id: string }) {
  const page = useAddress().query.get("page") ?? "0";
  const params = { path: { backtest_id: id }, query: { page } };
  const query = useQuery({
    queryKey: ["backtest", id, page],
    queryFn: ({ signal }) => body(api.GET("/v1/backtests/{backtest_id}", { params, signal })),
    refetchInterval: ({ state }) => state.data?.backtest.status === "running" && POLL_MS,
  });
  if (query.data) return <Results results={query.data} hasRun={Boolean} error={query.error} />;
  return (
    <Page title={id}>
      <Loaded query={query}>{() => null}</Loaded>
    </Page>
  );
}
