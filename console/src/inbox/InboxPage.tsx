import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { WaitCard } from "../actions/waits/WaitCard";
import { api, body } from "../api/client";
import { POLL_MS } from "../api/queryClient";
import type { InboxItem } from "../api/types";
import { count } from "../lib/format";
import { useAddress } from "../lib/router";
import { moveFocus, useShortcut } from "../lib/shortcuts";
import { FiltersButton, OwnerFilters } from "../runs/FilterBar";
import { type Filters, filtersOf } from "../runs/filters";
import { Labels } from "../ui/Badge";
import { Button } from "../ui/Button";
import { Page } from "../ui/Page";
import { RunLink } from "../ui/RunLink";
import { Empty, ErrorNotice, Failed, Loading } from "../ui/States";
import { Visible } from "../ui/Visible";
import { type Listing, useSteadyList } from "./steadyList";

const PAGE_SIZE = 50;

type Owner = Pick<Filters, "agent" | "label">;

export function InboxPage() {
  const filters = filtersOf(useAddress().query);
  const owner = { agent: filters.agent, label: filters.label };
  return (
    <Page
      title="Inbox"
      isNarrow
      tools={
        <>
          <FiltersButton filters={filters} />
          <OwnerFilters filters={filters} />
        </>
      }
    >
      <Requests key={JSON.stringify(owner)} owner={owner} />
    </Page>
  );
}

function Requests({ owner }: { owner: Owner }) {
  const [pages, setPages] = useState(1);
  const { data, error, refetch } = useQuery({
    queryKey: ["inbox", owner, pages],
    queryFn: ({ signal }) => readInbox(owner, pages, signal),
    refetchInterval: POLL_MS,
    placeholderData: keepPreviousData,
    gcTime: 0, // An old listing would fill the page with items that have ended.
  });
  const { entries, clear } = useSteadyList(data);
  const ended = entries.filter((entry) => entry.isOver).length;

  useShortcut("j", "Next request", () => moveFocus(".wait", 1));
  useShortcut("k", "Previous request", () => moveFocus(".wait", -1));
  useShortcut("c", "Clear the finished requests", clear);

  return (
    <>
      {entries.length > 0 && (
        <div className="page-heading row">
          <p className="muted" role="status">
            {count(entries.length - ended, "request")} waiting{data?.hasMore && ", and more"}
          </p>
          {ended > 0 && <Button onClick={clear}>Clear {ended} finished</Button>}
        </div>
      )}
      {!data && (error ? <Failed error={error} onRetry={refetch} /> : <Loading />)}
      {data && !entries.length && (
        <Empty icon="inbox" title={owner.agent || owner.label.length ? "No request matches" : "Nothing needs you"}>
          <p>Approvals, questions, calls in doubt and stuck runs appear here as they come up.</p>
        </Empty>
      )}
      {entries.map(({ key, item, isOver }) => (
        <WaitCard key={key} wait={item} isOver={isOver} source={<Source item={item} />} />
      ))}
      {data && <ErrorNotice error={error} />}
      {data?.hasMore && <Button onClick={() => setPages(pages + 1)}>Show older requests</Button>}
    </>
  );
}

function Source({ item }: { item: InboxItem }) {
  return (
    <>
      <strong>
        <Visible text={item.agent} />
      </strong>
      <RunLink runId={item.run_id} />
      <Labels labels={item.labels} />
    </>
  );
}

async function readInbox(owner: Owner, pages: number, signal: AbortSignal): Promise<Listing> {
  const items: InboxItem[] = [];
  let page: string | null = "0";
  for (let read = 0; read < pages && page !== null; read++) {
    const query: Owner & { page: string; limit: number } = { ...owner, page, limit: PAGE_SIZE };
    const found = await body(api.GET("/v1/inbox", { params: { query }, signal }));
    items.push(...found.items);
    page = found.next_page;
  }
  return { items, hasMore: page !== null };
}
