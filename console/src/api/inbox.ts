import { queryOptions } from "@tanstack/react-query";
import { api, body } from "./client";
import { POLL_MS } from "./queryClient";
import type { InboxItem } from "./types";

export const INBOX_PAGE = 50;

export interface Inbox {
  items: InboxItem[];
  hasMore: boolean;
}

/** The newest `wanted` items, or a few more. The API's pages can be short, so this may read several. */
export function inboxQuery(wanted = INBOX_PAGE) {
  return queryOptions({
    queryKey: ["inbox", wanted],
    refetchInterval: POLL_MS,
    async queryFn({ signal }): Promise<Inbox> {
      const items: InboxItem[] = [];
      let page: string | null = "0";
      while (page !== null && items.length < wanted) {
        const query: { page: string; limit: number } = { page, limit: Math.min(wanted, 1000) };
        const found = await body(api.GET("/v1/inbox", { params: { query }, signal }));
        items.push(...found.items);
        page = found.next_page;
      }
      return { items, hasMore: page !== null };
    },
  });
}
