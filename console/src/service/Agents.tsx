import { useQuery } from "@tanstack/react-query";
import { api, body } from "../api/client";
import type { Schemas } from "../api/types";
import { dollars, number } from "../lib/format";
import { useAddress, withQuery } from "../lib/router";
import { Link } from "../ui/Link";
import { Pager } from "../ui/Pager";
import { Empty, Loaded, Notice } from "../ui/States";
import { type Column, Table } from "../ui/Table";
import { Time } from "../ui/Time";
import { Visible } from "../ui/Visible";

const COLUMNS: Column<Schemas["Agent"]>[] = [
  {
    title: "Agent",
    cell: ({ name }) => (
      <Link to={withQuery("/runs", { agent: name })}>
        <Visible text={name} />
      </Link>
    ),
  },
  { title: "Deployed", cell: ({ deployment }) => deployment && <Deployment deployment={deployment} /> },
  { title: "Workers", isNumeric: true, cell: ({ workers }) => number(workers) },
  { title: "Runs", isNumeric: true, cell: ({ runs }) => number(runs) },
];

export function Agents() {
  const page = useAddress().query.get("page") ?? undefined;
  const query = useQuery({
    queryKey: ["agents", page],
    queryFn: ({ signal }) => body(api.GET("/v1/agents", { params: { query: { page } }, signal })),
    refetchInterval: 30_000,
  });
  return (
    <Loaded query={query}>
      {({ agents, next_page }) => (
        <>
          {agents.length ? (
            <Table label="Agents" columns={COLUMNS} rows={agents} keyOf={({ name }) => name} />
          ) : (
            <Empty icon="bolt" title="No agents yet">
              <p>
                An agent appears here once it has run, a worker serves it, or <code>chidorictl deploy</code> stores it.
              </p>
            </Empty>
          )}
          <Pager nextPage={next_page} />
        </>
      )}
    </Loaded>
  );
}

function Deployment({ deployment }: { deployment: NonNullable<Schemas["Agent"]["deployment"]> }) {
  const { entry, deployed_at, policy, profile, model, queue, budget_usd, isolate, missing_env } = deployment;
  const terms = [
    `policy ${policy ?? profile}`,
    model,
    queue && `queue ${queue}`,
    budget_usd !== null && `budget ${dollars(budget_usd)}`,
    !isolate && "no sandbox",
  ];
  return (
    <div>
      <code>
        <Visible text={entry} />
      </code>{" "}
      <span className="muted">
        <Time at={deployed_at} />
      </span>
      <p className="muted small">{terms.filter(Boolean).join(" · ")}</p>
      {missing_env.length > 0 && <Notice>The daemon lacks the variables {missing_env.join(", ")}.</Notice>}
    </div>
  );
}
