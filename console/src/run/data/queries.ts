/** The parts of a run that are read when they are shown. `useRun` says when each is out of date. */

import { skipToken, useInfiniteQuery, useQuery } from "@tanstack/react-query";
import { useEffect } from "react";
import { allPages, type Page, useRunData } from "./runData";
import { type Call, hasEnded, type Turn } from "./types";

const OUTPUT_POLL_MS = 2000;

export function useCallDetail(run: string, call: Call) {
  const data = useRunData();
  return useQuery({
    queryKey: ["run", run, "call", call.seq, call.state, call.attempts, call.set_aside],
    queryFn: () => data.call(run, call.seq),
    staleTime: "static",
    placeholderData: (previous) => (previous?.call.seq === call.seq ? previous : undefined),
  });
}

/** A call that the list has not reached yet. This lets a long run open at once on its last call. */
export function useCallAhead(run: string, seq: number | null) {
  const data = useRunData();
  const queryFn = seq ? async () => (await data.call(run, seq)).call : skipToken;
  return useQuery({ queryKey: ["run", run, "call ahead", seq], queryFn, gcTime: 0 }).data;
}

export function useConversations(run: string) {
  const data = useRunData();
  return useQuery({
    queryKey: ["run", run, "conversations"],
    queryFn: ({ signal }) => allPages((page) => data.conversations(run, page), signal),
  });
}

/** A refresh asks only for the turns that may have changed: from the first without a reply, or else the last. */
export function useTurns(run: string, conversation: number) {
  const data = useRunData();
  return useQuery({
    queryKey: ["run", run, "turns", conversation],
    async queryFn({ client, queryKey, signal }): Promise<Turn[]> {
      const known = client.getQueryData<Turn[]>(queryKey) ?? [];
      const open = known.findIndex((turn) => !hasEnded(turn.call));
      const from =
        open < 0
          ? Math.max(
              0,
              known.findLastIndex((turn) => turn.reply),
            )
          : open;
      const later = await allPages((page) => data.turns(run, conversation, page), signal, String(from));
      return [...known.slice(0, from), ...later];
    },
  });
}

export function useChildren(run: string) {
  const data = useRunData();
  return useQuery({
    queryKey: ["run", run, "children"],
    queryFn: ({ signal }) => allPages((page) => data.children(run, page), signal),
  });
}

export function useCrashes(run: string) {
  const data = useRunData();
  return useQuery({ queryKey: ["run", run, "crashes"], queryFn: () => data.crashes(run) });
}

export function useSource(run: string) {
  const data = useRunData();
  return useQuery({ queryKey: ["run", run, "source"], queryFn: () => data.source(run) });
}

/** Each refresh reads one page on from where the last ended. */
export function useOutput(run: string, isLive: boolean) {
  const data = useRunData();
  return useQuery({
    queryKey: ["run", run, "output"],
    async queryFn({ client, queryKey }): Promise<{ text: string; end: string; hasMore: boolean }> {
      const known = client.getQueryData<{ text: string; end: string }>(queryKey);
      const page = await data.output(run, known?.end ?? "0");
      return { ...page, text: (known?.text ?? "") + page.text };
    },
    refetchInterval: (query) => isLive && !query.state.data?.hasMore && OUTPUT_POLL_MS,
  });
}

/** A list whose later pages are read only on request. */
export function usePages<Item>(queryKey: unknown[], read: (page: string) => Promise<Page<Item>>, enabled = true) {
  return useInfiniteQuery({
    queryKey,
    queryFn: ({ pageParam }) => read(pageParam),
    initialPageParam: "0",
    getNextPageParam: (page) => page.next,
    select: itemsOf,
    enabled,
  });
}

/** Matches are shown as they are found, while the rest of the run is still being searched. */
export function useSearch(run: string, text: string) {
  const data = useRunData();
  const query = usePages(["run", run, "search", text], (page) => data.search(run, text, page), text !== "");
  const { hasNextPage, isFetching, error, fetchNextPage, dataUpdatedAt } = query;
  useEffect(() => {
    if (dataUpdatedAt && hasNextPage && !isFetching && !error) void fetchNextPage();
  }, [dataUpdatedAt, hasNextPage, isFetching, error, fetchNextPage]);
  return { matches: text ? query.data : undefined, isDone: query.isSuccess && !hasNextPage, error };
}

function itemsOf<Item>({ pages }: { pages: Page<Item>[] }): Item[] {
  return pages.flatMap((page) => page.items);
}
