import { useQuery } from "@tanstack/react-query";
import { api, body } from "../api/client";
import { SLOW_POLL_MS } from "../api/queryClient";
import type { Schemas } from "../api/types";
import { useAddress } from "../lib/router";
import { Pager } from "../ui/Pager";
import { Empty, Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { Visible } from "../ui/Visible";
import { Meter } from "./Meter";

const COLUMNS: Column<Schemas["Worker"]>[] = [
  { title: "Worker", cell: ({ host, pid }) => <Visible text={pid ? `${host}, pid ${pid}` : host} /> },
  { title: "Agents", cell: ({ agents }) => <Visible text={agents.join(", ")} /> },
  { title: "Version", cell: ({ version }) => <Visible text={version} /> },
  {
    title: "Runs",
    isNumeric: true,
    cell: (each) => <Meter used={each.runs_held} limit={each.runs_held + each.room} />,
  },
  { title: "Connected", isNumeric: true, cell: ({ connected_at }) => <Time at={connected_at} /> },
];

export function Workers() {
  const page = useAddress().query.get("page") ?? undefined;
  const query = useQuery({
    queryKey: ["workers", page],
    queryFn: ({ signal }) => body(api.GET("/v1/workers", { params: { query: { page } }, signal })),
    refetchInterval: SLOW_POLL_MS,
  });
  return (
    <Loaded query={query}>
      {({ workers, next_page }) => (
        <>
          {workers.length ? (
            <Table label="Workers" columns={COLUMNS} rows={workers} keyOf={(worker) => String(worker.number)} />
          ) : (
            <Empty icon="server" title="No worker is connected">
              <p>A worker is a process of yours that serves agents by name. Runs that the daemon launches need none.</p>
            </Empty>
          )}
          <Pager nextPage={next_page} />
        </>
      )}
    </Loaded>
  );
}
