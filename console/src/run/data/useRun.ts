import { type QueryClient, useQuery, useQueryClient } from "@tanstack/react-query";
import {
  createContext,
  useCallback,
  useContext,
  useEffect,
  useMemo,
  useRef,
  useState,
  useSyncExternalStore,
} from "react";
import { useStore } from "../../lib/store";
import { pause } from "./pause";
import { type Pieces, Progress } from "./progress";
import { useRunData } from "./runData";
import { type Call, hasEnded, type Overview } from "./types";

const REFRESH_MS = 200;
// What is slow to read is read less often, so that one viewer takes only a small share of the daemon's time.
const REST_PER_WORK = 3;
const WITH_EACH_STATUS = ["overview", "crashes", "children", "changes", "source", "output", "conversations", "turns"];

export const ProgressContext = createContext<Progress | null>(null);

/**
 * Follow a run: return its overview as of the latest event, and its calls. What an event outdates is read again.
 * `run` is undefined once the run is deleted, since a decision sent from its page could reach a new run with that id.
 * The component that calls this must have the run's id as its key.
 */
export function useRun(runId: string) {
  const data = useRunData();
  const client = useQueryClient();
  const [progress, setProgress] = useState(() => new Progress(data, runId));
  const refresh = useMemo(() => refresher(client, runId), [client, runId]);
  const query = useQuery({ queryKey: ["run", runId, "overview"], queryFn: () => data.overview(runId) });
  const status = useStore(progress.status);
  const streamError = useSyncExternalStore(progress.calls.subscribe, () => progress.calls.get().error);

  // Calls, turns and output are cached by the run's id, so all of that goes when another run has taken the id.
  const firstCreatedAt = useRef<string>(undefined);
  const reopen = useCallback(() => {
    firstCreatedAt.current = undefined;
    void client.resetQueries({ queryKey: ["run", runId] });
    setProgress(new Progress(data, runId));
  }, [client, data, runId]);
  const createdAt = query.data?.created_at;
  useEffect(() => {
    firstCreatedAt.current ??= createdAt;
    if (createdAt && createdAt !== firstCreatedAt.current) reopen();
  }, [createdAt, reopen]);
  useEffect(() => {
    if (streamError) refresh(["overview"]);
  }, [streamError, refresh]);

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
  const missing = [query.error, streamError].find(isNotFound);
  return {
    run: missing ? undefined : run,
    error: missing ?? query.error,
    readAtMs: query.dataUpdatedAt,
    progress,
    reopen,
  };
}

function isNotFound(error: (Error & { reason?: string }) | null): boolean {
  return error?.reason === "not_found";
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
    ...(hasEnded(call) ? ["search"] : []),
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
