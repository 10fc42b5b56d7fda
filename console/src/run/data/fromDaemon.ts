import { api, body, forRun } from "../../api/client";
import { followRun } from "./follow";
import type { Page, RunData } from "./runData";
import type { Overview } from "./types";

// The first page is small, so that something is on the screen at once.
const FIRST_CALLS = 200;
const LATER_CALLS = 2500;

async function paged<Key extends string, Item>(
  key: Key,
  pending: Promise<{ data?: Record<Key, Item[]> & { next_page: string | null } }>,
): Promise<Page<Item>> {
  const found = await body(pending);
  return { items: found[key], next: found.next_page };
}

const at = <Path, Query>(path: Path, query: Query) => ({ params: { path, query } });

export const fromDaemon: RunData = {
  has: () => true,
  overview: (run_id) => body(api.GET("/v1/runs/{run_id}/overview", forRun(run_id))) as Promise<Overview>,
  calls: (run_id, page) =>
    paged(
      "calls",
      api.GET("/v1/runs/{run_id}/calls", at({ run_id }, { page, limit: page === "0" ? FIRST_CALLS : LATER_CALLS })),
    ),
  call: (run_id, seq) => body(api.GET("/v1/runs/{run_id}/calls/{seq}", at({ run_id, seq }, {}))),
  wholeCall: (run_id, seq) => body(api.GET("/v1/runs/{run_id}/calls/{seq}", at({ run_id, seq }, { whole: true }))),
  conversations: (run_id, page) =>
    paged("conversations", api.GET("/v1/runs/{run_id}/conversations", at({ run_id }, { page }))),
  turns: (run_id, seq, page) =>
    paged("turns", api.GET("/v1/runs/{run_id}/conversations/{seq}", at({ run_id, seq }, { page }))),
  search: (run_id, text, page) => paged("matches", api.GET("/v1/runs/{run_id}/search", at({ run_id }, { text, page }))),
  changes: (run_id, seq, page) => paged("files", api.GET("/v1/runs/{run_id}/changes", at({ run_id }, { seq, page }))),
  children: (run_id, page) => paged("children", api.GET("/v1/runs/{run_id}/children", at({ run_id }, { page }))),
  crashes: async (run_id) => (await body(api.GET("/v1/runs/{run_id}/crashes", forRun(run_id)))).crashes,
  source: async (run_id) => (await body(api.GET("/v1/runs/{run_id}/source", forRun(run_id)))).chains,
  sourceChanges: (run_id, commit, page) =>
    paged("files", api.GET("/v1/runs/{run_id}/source/{commit}", at({ run_id, commit }, { page }))),
  async output(run_id, page) {
    const { text, end, next_page } = await body(api.GET("/v1/runs/{run_id}/output", at({ run_id }, { page })));
    return { text, end, hasMore: next_page !== null };
  },
  compare: (run_id, other_id) =>
    body(api.GET("/v1/runs/{run_id}/compare/{other_id}", { params: { path: { run_id, other_id } } })),
  compareFiles: (run_id, other_id, page) =>
    paged("files", api.GET("/v1/runs/{run_id}/compare/{other_id}/files", at({ run_id, other_id }, { page }))),
  follow: followRun,
};
