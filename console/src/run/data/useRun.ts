import { type QueryClient, useQuery, useQueryClient } from "@tanstack/react-query";
import { createContext, useContext, useEffect, useMemo, useSyncExternalStore } from "react";
import { useStore } from "../../lib/store";
import { pause } from "./pause";
import { type Pieces, Progress } from "./progress";
import { useRunData } from "./runData";
import type { Call, Overview } from "./types";

const REFRESH_MS = 200;
// What is slow to read is read less often, so that one viewer takes only a small share of the daemon's time.
const REST_PER_WORK = 3;
const WITH_EACH_STATUS = ["overview", "crashes", "children", "changes", "source", "output", "conversations", "turns"];

export const ProgressContext = createContext<Progress | null>(null);

/** Follow a run: return its overview as of the latest event, and its calls. What an event outdates is read again. */
export function useRun(runId: string) {
  const data = useRunData();
  const client = useQueryClient();
  const progress = useMemo(() => new Progress(data, runId), [data, runId]);
  const refresh = useMemo(() => refresher(client, runId), [client, runId]);
  const query = useQuery({ queryKey: ["run", runId, "overview"], queryFn: () => data.overview(runId) });
  const status = useStore(progress.status);

  useEffect(() => {
    const following = new AbortController();
    progress.start((call) => refresh(outdatedBy(call)), following.signal);
    return () => following.abort();
  }, [progress, refresh]);

  const [known, latest] = [query.data, status].map((run) => run && `${run.status} ${run.restarts} ${run.updated_at}`);
  useEffect(() => {
    if (known && latest && known !== latest) refresh(WITH_EACH_STATUS);
  }, [known, latest, refresh]);

  const run = useMemo((): Overview | undefined => {
    const isNewer = query.data && status && status.updated_at >= query.data.updated_at;
    return isNewer ? { ...(query.data as Overview), ...status } : query.data;
  }, [query.data, status]);
  return { query, run, progress };
}

export function usePieces(seq: number): Pieces | undefined {
  const store = useContext(ProgressContext)?.pieces;
  return useSyncExternalStore(store?.subscribe ?? subscribeToNothing, () => store?.get().get(seq));
}

function subscribeToNothing() {
  return () => {};
}

function outdatedBy(call: Call): string[] {
  return [
    ...(call.function === "prompt" ? ["conversations", "turns"] : []),
    ...(call.changed_files ? ["changes", "overview"] : []),
    ...(call.warning || call.error ? ["overview"] : []),
    ...(call.child_id ? ["children"] : []),
    ...(/^(branch|call_agent|actors\.)/.test(call.function) ? ["children", "crashes"] : []),
  ];
}

/** However fast events come, each kind of data has one request at a time, and one that starts after the last event. */
function refresher(client: QueryClient, runId: string): (kinds: string[]) => void {
  const outdated = new Map<string, boolean>();

  async function keepUp(kind: string) {
    const queryKey = ["run", runId, kind];
    while (outdated.get(kind)) {
      const beganMs = performance.now();
      if (!client.isFetching({ queryKey })) {
        outdated.set(kind, false);
        await client.invalidateQueries({ queryKey });
      }
      await pause(REFRESH_MS + REST_PER_WORK * (performance.now() - beganMs));
    }
    outdated.delete(kind);
  }

  return (kinds) => {
    for (const kind of kinds) {
      const isKeepingUp = outdated.has(kind);
      outdated.set(kind, true);
      if (!isKeepingUp) void keepUp(kind);
    }
  };
}
