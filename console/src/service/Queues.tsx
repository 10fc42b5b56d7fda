import { useQuery } from "@tanstack/react-query";
import { api, body } from "../api/client";
import { POLL_MS } from "../api/queryClient";
import type { Schemas } from "../api/types";
import { duration, number } from "../lib/format";
import { Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { Meter } from "./Meter";

const COLUMNS: Column<Schemas["Queue"]>[] = [
  { title: "Queue", cell: (queue) => queue.name },
  { title: "Running", isNumeric: true, cell: (queue) => <Meter used={queue.running} limit={queue.concurrency} /> },
  {
    title: "Waiting",
    isNumeric: true,
    cell: ({ depth, max_depth }) => <Meter used={depth} limit={depth > max_depth / 10 ? max_depth : null} />,
  },
  {
    title: "Longest wait",
    isNumeric: true,
    cell: (queue) => queue.oldest_wait_ms !== null && duration(queue.oldest_wait_ms),
  },
  { title: "Keys waiting", isNumeric: true, cell: (queue) => number(queue.waiting_keys) },
  { title: "Delayed", isNumeric: true, cell: (queue) => number(queue.delayed) },
];

export function Queues() {
  const query = useQuery({
    queryKey: ["queues"],
    queryFn: ({ signal }) => body(api.GET("/v1/queues", { signal })),
    refetchInterval: POLL_MS,
  });
  return (
    <Loaded query={query}>
      {({ queues }) => <Table label="Queues" columns={COLUMNS} rows={queues} keyOf={(queue) => queue.name} />}
    </Loaded>
  );
}
