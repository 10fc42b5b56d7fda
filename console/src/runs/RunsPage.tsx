import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api, body } from "../api/client";
import { POLL_MS } from "../api/queryClient";
import { useAddress, withQuery } from "../lib/router";
import { moveFocus, useShortcut } from "../lib/shortcuts";
import { Button } from "../ui/Button";
import { Icon } from "../ui/Icon";
import { Link } from "../ui/Link";
import { Page } from "../ui/Page";
import { Pager } from "../ui/Pager";
import { Empty, Loaded } from "../ui/States";
import { FilterBar, FiltersButton } from "./FilterBar";
import { filtersOf, forApi, isFiltered } from "./filters";
import { RunTable } from "./RunTable";

const PAGE_SIZE = 50;

export function RunsPage() {
  const address = useAddress();
  const filters = filtersOf(address.query);
  const page = address.query.get("page") ?? undefined;
  const [isLive, setLive] = useState(true);
  const [selected, select] = useState<string[]>([]);

  const query = useQuery({
    queryKey: ["runs", filters, page],
    queryFn: ({ signal }) =>
      body(api.GET("/v1/runs", { params: { query: { ...forApi(filters), page, limit: PAGE_SIZE } }, signal })),
    refetchInterval: isLive && POLL_MS,
    refetchOnWindowFocus: isLive,
    placeholderData: keepPreviousData,
  });

  useShortcut("j", "Next run", () => moveFocus(".runs-link", 1));
  useShortcut("k", "Previous run", () => moveFocus(".runs-link", -1));

  const toggle = (runId: string) =>
    select(selected.includes(runId) ? selected.filter((each) => each !== runId) : [...selected.slice(-1), runId]);

  const tools = (
    <div className="row">
      <CompareLink runIds={selected} />
      <Button variant="quiet" icon={isLive ? "pause" : "play"} onClick={() => setLive(!isLive)}>
        {isLive ? "Pause updates" : "Resume updates"}
      </Button>
      <FiltersButton filters={filters} />
    </div>
  );
  return (
    <Page title="Runs" tools={tools}>
      <FilterBar filters={filters} isLive={isLive} />
      <Loaded query={query}>
        {({ runs, next_page }) => (
          <>
            {runs.length > 0 && <RunTable runs={runs} selected={selected} onToggle={toggle} />}
            {runs.length === 0 && (isFiltered(filters) || page ? <NoMatch /> : <NoRuns />)}
            <Pager nextPage={next_page} />
          </>
        )}
      </Loaded>
    </Page>
  );
}

function CompareLink({ runIds: [a, b] }: { runIds: string[] }) {
  if (!a) return null;
  if (!b) return <span className="muted">Tick another run to compare</span>;
  return (
    <Link to={withQuery("/compare", { a, b })} className="button" data-variant="primary">
      <Icon name="compare" /> Compare
    </Link>
  );
}

function NoMatch() {
  return (
    <Empty icon="search" title="No run matches">
      <p>Try fewer filters, or a longer period.</p>
    </Empty>
  );
}

function NoRuns() {
  return (
    <Empty icon="bolt" title="No runs yet">
      <p>
        Start one with <code>chidorictl run agent.py</code>, and it appears here.
      </p>
    </Empty>
  );
}
