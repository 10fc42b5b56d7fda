import type { Schemas } from "../api/types";
import { number } from "../lib/format";
import { Badge } from "../ui/Badge";
import { Empty, Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { Meter } from "./Meter";
import { useStatus } from "./status";

const COLUMNS: Column<Schemas["Limit"]>[] = [
  { title: "Limit", cell: (limit) => limit.name },
  { title: "State", cell: (limit) => <State limit={limit} /> },
  {
    title: "In flight",
    isNumeric: true,
    cell: (limit) => <Meter used={limit.in_flight} limit={limit.max_concurrent} />,
  },
  { title: "Waiting", isNumeric: true, cell: (limit) => number(limit.waiting) },
  {
    title: "Requests a minute",
    isNumeric: true,
    cell: (limit) => perMinute(limit.requests, limit.requests_per_minute),
  },
  { title: "Tokens a minute", isNumeric: true, cell: (limit) => perMinute(limit.tokens, limit.tokens_per_minute) },
];

export function Limits() {
  return (
    <Loaded query={useStatus()}>
      {({ limits }) =>
        limits.length ? (
          <Table label="Limits" columns={COLUMNS} rows={limits} keyOf={(limit) => limit.name} />
        ) : (
          <Empty icon="shield" title="No limit is in use">
            <p>The daemon's config can limit the requests to a provider, a model or a host. Their use shows here.</p>
          </Empty>
        )
      }
    </Loaded>
  );
}

/** Use is counted only under a limit by the minute, so without one a zero would mislead. */
function perMinute(used: number, limit: number | null) {
  return (limit !== null || used > 0) && <Meter used={used} limit={limit} />;
}

function State({ limit }: { limit: Schemas["Limit"] }) {
  if (!limit.paused_until) return limit.waiting ? <Badge tone="warn">Full</Badge> : <Badge tone="good">Has room</Badge>;
  return (
    <Badge tone="bad">
      Paused, resumes <Time at={limit.paused_until} />
    </Badge>
  );
}
