import type { Schemas } from "../api/types";
import { number } from "../lib/format";
import { Badge } from "../ui/Badge";
import { Empty, Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { useStatus } from "./status";

const COLUMNS: Column<Schemas["Limit"]>[] = [
  { title: "Limit", cell: (limit) => limit.name },
  { title: "State", cell: (limit) => <State limit={limit} /> },
  { title: "In flight", isNumeric: true, cell: (limit) => number(limit.in_flight) },
  { title: "Waiting", isNumeric: true, cell: (limit) => number(limit.waiting) },
  // These are counted only under a limit by the minute, so a zero would mislead.
  { title: "Requests a minute", isNumeric: true, cell: (limit) => limit.requests > 0 && number(limit.requests) },
  { title: "Tokens a minute", isNumeric: true, cell: (limit) => limit.tokens > 0 && number(limit.tokens) },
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

function State({ limit }: { limit: Schemas["Limit"] }) {
  if (!limit.paused_until) return limit.waiting ? <Badge tone="warn">Full</Badge> : <Badge tone="good">Has room</Badge>;
  return (
    <Badge tone="bad">
      Paused, resumes <Time at={limit.paused_until} />
    </Badge>
  );
}
