import "./RunPage.css";
import { useEffect } from "react";
import { navigate, runPath, useAddress, withQuery } from "../lib/router";
import { useStore } from "../lib/store";
import { useTitle } from "../lib/title";
import { Page } from "../ui/Page";
import { Empty, ErrorNotice, Failed, Loading } from "../ui/States";
import { Tabs } from "../ui/Tabs";
import { ChildrenTab } from "./ChildrenTab";
import { ConversationTab } from "./conversation/ConversationTab";
import type { Progress } from "./data/progress";
import { useCrashes, useSearch } from "./data/queries";
import { useRunData } from "./data/runData";
import type { Crash, Overview } from "./data/types";
import { ProgressContext, useRun } from "./data/useRun";
import { OutputTab } from "./OutputTab";
import { FileDiffs } from "./parts/Diff";
import { RunHeader } from "./RunHeader";
import { SearchBox } from "./SearchBox";
import { SourceTab } from "./SourceTab";
import { TimelineTab } from "./timeline/TimelineTab";

const TABS = {
  timeline: "Timeline",
  conversation: "Conversation",
  files: "Files",
  children: "Children",
  source: "Source",
  output: "Output",
};
const NO_CRASHES: Crash[] = [];

export function RunPage({ runId }: { runId: string }) {
  const { run, error, readAtMs, progress, reopen } = useRun(runId);
  const trueId = run?.run_id ?? runId;
  useTitle(runId);
  useEffect(() => {
    if (trueId !== runId) navigate(runPath(trueId), { replace: true }); // An actor's name stands for its latest run.
  }, [runId, trueId]);
  if (!run) return <Page title={runId}>{error ? <Failed error={error} onRetry={reopen} /> : <Loading />}</Page>;
  return (
    <ProgressContext value={progress}>
      <Run run={run} readAtMs={readAtMs} progress={progress} />
    </ProgressContext>
  );
}

function Run({ run, readAtMs, progress }: { run: Overview; readAtMs: number; progress: Progress }) {
  const data = useRunData();
  const { query } = useAddress();
  const runId = run.run_id;
  const calls = useStore(progress.calls);
  const crashes = useCrashes(runId).data ?? NO_CRASHES;
  const search = useSearch(runId, query.get("q") ?? "");
  const tab = Object.keys(TABS).find((name) => name === query.get("tab")) ?? "timeline";

  const tabs = Object.entries(TABS).map(([name, label]) => ({
    to: withQuery(runPath(runId), { tab: name === "timeline" ? null : name }),
    label,
    isCurrent: name === tab,
    count: name === "files" ? run.changed_files?.count : undefined,
  }));
  return (
    <div className="run page">
      <RunHeader run={run} readAtMs={readAtMs} calls={calls} crashes={crashes} />
      <div className="run-tabs">
        <Tabs label="Views of the run" tabs={tabs} />
        <SearchBox matches={search.matches} isDone={search.isDone} />
      </div>
      <ErrorNotice error={search.error} />
      {tab === "timeline" && <TimelineTab run={run} calls={calls} crashes={crashes} matches={search.matches} />}
      {tab === "conversation" && <ConversationTab run={run} />}
      {tab === "files" && (
        <FileDiffs
          queryKey={["run", runId, "changes"]}
          read={(page) => data.changes(runId, 0, page)}
          whenEmpty={<Empty icon="file" title="No file has changed" />}
        />
      )}
      {tab === "children" && <ChildrenTab runId={runId} />}
      {tab === "source" && <SourceTab runId={runId} />}
      {tab === "output" && <OutputTab run={run} />}
    </div>
  );
}
