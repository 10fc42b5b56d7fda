/**
 * Keeping the inbox still while it refreshes. Nothing that is shown moves or changes: a new item joins at the end, and
 * an item that has ended keeps its place until the person clears it.
 */

import { useState } from "react";
import { waitKey } from "../actions/waits/WaitCard";
import type { InboxItem } from "../api/types";

/** The newest items, as the daemon last listed them. */
export interface Listing {
  items: InboxItem[];
  hasMore: boolean;
}

export interface Entry {
  key: string;
  item: InboxItem;
  isOver: boolean;
}

export function useSteadyList(listing: Listing | undefined): { entries: Entry[]; clear(): void } {
  const [shown, show] = useState<{ listing?: Listing; entries: Entry[] }>({ entries: [] });
  if (listing && listing !== shown.listing) {
    show({ listing, entries: merged(shown.entries, shown.listing?.items ?? [], listing) });
  }
  return {
    entries: shown.entries,
    clear: () => show({ ...shown, entries: shown.entries.filter((entry) => !entry.isOver) }),
  };
}

function merged(entries: Entry[], before: InboxItem[], { items, hasMore }: Listing): Entry[] {
  const listed = new Map(items.map((item) => [waitKey(item), item]));

  // A missing item may only have been pushed off the end of the listing, unless an older one is still there.
  const keysBefore = before.map(waitKey);
  const covered = new Set(keysBefore.slice(0, keysBefore.findLastIndex((key) => listed.has(key)) + 1));
  const kept = entries.map((entry) => ({
    ...entry,
    isOver: !listed.has(entry.key) && (entry.isOver || !hasMore || covered.has(entry.key)),
  }));

  for (const { key } of entries) listed.delete(key);
  return [...kept, ...Array.from(listed, ([key, item]) => ({ key, item, isOver: false }))];
}
