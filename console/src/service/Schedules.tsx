import { useQuery } from "@tanstack/react-query";
import { ActionButton } from "../actions/ActionDialog";
import { api, body } from "../api/client";
import { SLOW_POLL_MS } from "../api/queryClient";
import { useCan } from "../api/session";
import type { Schemas } from "../api/types";
import { useAddress, withQuery } from "../lib/router";
import { Badge } from "../ui/Badge";
import { Link } from "../ui/Link";
import { Pager } from "../ui/Pager";
import { RunLink } from "../ui/RunLink";
import { Empty, Loaded } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { Visible } from "../ui/Visible";

type Schedule = Schemas["Schedule"];

const COLUMNS: Column<Schedule>[] = [
  { title: "Schedule", cell: ({ name }) => <Link to={withQuery("/runs", { label: `schedule=${name}` })}>{name}</Link> },
  { title: "Agent", cell: ({ agent }) => <Visible text={agent} /> },
  {
    title: "When",
    cell: ({ cron, tz }) => (
      <span>
        <code>{cron}</code> <span className="muted small">{tz}</span>
      </span>
    ),
  },
  { title: "Next tick", cell: (schedule) => <NextTick schedule={schedule} /> },
  { title: "Last run", cell: ({ last_run_id }) => last_run_id && <RunLink runId={last_run_id} /> },
];
const ACTIONS: Column<Schedule> = {
  title: "Actions",
  isNumeric: true,
  cell: (schedule) => <Actions schedule={schedule} />,
};

export function Schedules() {
  const can = useCan();
  const page = useAddress().query.get("page") ?? undefined;
  const query = useQuery({
    queryKey: ["schedules", page],
    queryFn: ({ signal }) => body(api.GET("/v1/schedules", { params: { query: { page } }, signal })),
    refetchInterval: SLOW_POLL_MS,
  });
  const columns = can("run_schedule") ? [...COLUMNS, ACTIONS] : COLUMNS;
  return (
    <Loaded query={query}>
      {({ schedules, next_page }) => (
        <>
          {schedules.length ? (
            <Table label="Schedules" columns={columns} rows={schedules} keyOf={({ name }) => name} />
          ) : (
            <Empty icon="clock" title="No schedules">
              <p>
                <code>chidorictl schedule add</code> starts a run at set times.
              </p>
            </Empty>
          )}
          <Pager nextPage={next_page} />
        </>
      )}
    </Loaded>
  );
}

function NextTick({ schedule }: { schedule: Schedule }) {
  const remark = schedule.pause_reason ?? schedule.held_by;
  return (
    <div>
      {schedule.paused ? (
        <Badge tone="warn">Paused</Badge>
      ) : (
        schedule.next_tick_at && <Time at={schedule.next_tick_at} />
      )}
      {remark && <p className="muted small">{remark}</p>}
      {schedule.skipped_tick_at && (
        <p className="muted small">
          Skipped a tick <Time at={schedule.skipped_tick_at} />: {schedule.skip_reason}
        </p>
      )}
    </div>
  );
}

function Actions({ schedule: { name, paused } }: { schedule: Schedule }) {
  const target = { params: { path: { name } } };

  async function toggle() {
    await api.POST(paused ? "/v1/schedules/{name}/resume" : "/v1/schedules/{name}/pause", target);
    return `${paused ? "Resumed" : "Paused"} ${name}.`;
  }

  async function run() {
    return `Started ${(await body(api.POST("/v1/schedules/{name}/run", target))).run_id}.`;
  }

  return (
    <>
      <ActionButton icon={paused ? "play" : "pause"} action={toggle}>
        {paused ? "Resume" : "Pause"}
      </ActionButton>{" "}
      <ActionButton icon="bolt" action={run}>
        Run now
      </ActionButton>
    </>
  );
}
