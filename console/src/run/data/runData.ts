import { createContext, useContext } from "react";
import type * as T from "./types";

/** `next` is the name of the following page, or null after the last. The first page is `"0"`. */
export interface Page<Item> {
  items: Item[];
  next: string | null;
}

/** All that the run view reads. The console gets it from the daemon, and a report from its own file. */
export interface RunData {
  /** Whether a link to this run would lead anywhere. */
  has(run: string): boolean;
  overview(run: string): Promise<T.Overview>;
  calls(run: string, page: string): Promise<Page<T.Call>>;
  call(run: string, seq: number): Promise<T.CallDetail>;
  conversations(run: string, page: string): Promise<Page<T.Conversation>>;
  /** A page is named by the place of its first turn. */
  turns(run: string, conversation: number, page: string): Promise<Page<T.Turn>>;
  search(run: string, text: string, page: string): Promise<Page<T.Match>>;
  /** Seq 0 means the whole run. */
  changes(run: string, seq: number, page: string): Promise<Page<T.FileDiff>>;
  children(run: string, page: string): Promise<Page<T.Child>>;
  crashes(run: string): Promise<T.Crash[]>;
  source(run: string): Promise<T.SourceChain[]>;
  sourceChanges(run: string, commit: string, page: string): Promise<Page<T.FileDiff>>;
  /** `end` is the page at which later output will start. */
  output(run: string, page: string): Promise<{ text: string; end: string; hasMore: boolean }>;
  compare(run: string, other: string): Promise<T.Comparison>;
  compareFiles(run: string, other: string, page: string): Promise<Page<T.FileDiff>>;
  /** A prompt as it was sent, with its whole history. A report holds each message only once, and so lacks this. */
  wholeCall?(run: string, seq: number): Promise<T.CallDetail>;
  /** Report what happens from now on, starting with a status, until `signal` aborts. A report does not change. */
  follow?(run: string, onEvent: (event: T.RunEvent) => void, signal: AbortSignal): Promise<void>;
}

export const RunDataContext = createContext<RunData | null>(null);

export function useRunData(): RunData {
  const data = useContext(RunDataContext);
  if (!data) throw new Error("the run view needs a RunDataContext");
  return data;
}

export async function allPages<Item>(
  read: (page: string) => Promise<Page<Item>>,
  signal?: AbortSignal,
  first = "0",
): Promise<Item[]> {
  let items: Item[] = [];
  for (let next: string | null = first; next !== null; ) {
    signal?.throwIfAborted();
    const page: Page<Item> = await read(next);
    [items, next] = [items.concat(page.items), page.next];
  }
  return items;
}
