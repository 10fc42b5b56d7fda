import type { Schemas } from "../api/types";
import { count, duration, number } from "../lib/format";
import { Figures } from "../ui/Figures";
import { Loaded, Notice } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { useStatus } from "./status";

type Fact = [name: string, value: string];

const COLUMNS: Column<Fact>[] = [
  { title: "Part", cell: ([name]) => name },
  { title: "State", cell: ([, value]) => value },
];

export function Daemon() {
  return (
    <Loaded query={useStatus()}>
      {(status) => (
        <>
          <Figures
            figures={{
              Version: status.version,
              Started: <Time at={status.started_at} />,
              Store: `${number(Math.ceil(status.store_bytes / 2 ** 20))} MiB`,
              "Runs with a process": number(status.leases),
            }}
          />
          <Table label="Daemon" columns={COLUMNS} rows={factsOf(status)} keyOf={String} />
        </>
      )}
    </Loaded>
  );
}

/** What is wrong with the daemon, if anything is. */
export function Problems() {
  const { data: status } = useStatus();
  if (!status) return null;
  const problems = [
    status.store_error && `Commits to the store are failing: ${status.store_error}`,
    status.mirror?.error &&
      `The mirror ${status.mirror.stopped ? "has stopped" : "is failing"}: ${status.mirror.error}`,
    ...status.notify.map(({ origin, error }) => error && `Notifications to ${origin} are failing: ${error}`),
  ];
  return problems.filter(Boolean).map((problem) => (
    <Notice key={problem} tone="bad">
      {problem}
    </Notice>
  ));
}

function factsOf({ home, address, tcp_address, providers, mirror, notify }: Schemas["DaemonStatus"]): Fact[] {
  const lag = mirror?.lag_commits ? `${duration(mirror.lag_ms)} behind` : "up to date";
  return [
    ["Folder", home],
    ["gRPC", [address, tcp_address].filter(Boolean).join(", ")],
    ["Providers", providers.join(", ") || "None"],
    ["Mirror", mirror ? `${mirror.url}, ${lag}` : "None"],
    ...notify.map(({ origin, pending }): Fact => ["Receiver", `${origin}, ${count(pending, "notification")} pending`]),
  ];
}
