import "./parts/chooser.css";
import { count, dateTime } from "../lib/format";
import { runPath, useAddress, withQuery } from "../lib/router";
import { Link } from "../ui/Link";
import { Empty, Loaded } from "../ui/States";
import { callAddress } from "./address";
import { useSource } from "./data/queries";
import { useRunData } from "./data/runData";
import { FileDiffs } from "./parts/Diff";
import { Facts } from "./parts/Facts";

const EVENTS: Record<string, string> = {
  run_start: "Started",
  resume_source_change: "Resumed with changed code",
  upgrade: "Upgraded",
  branch_fork: "Branch started",
  branch_resume: "Branch resumed",
  branch_rerun: "Branch run again",
};

/** Every version of the code that the run and its children have run, with what each changed. */
export function SourceTab({ runId }: { runId: string }) {
  const data = useRunData();
  const wanted = useAddress().query.get("version");
  return (
    <Loaded query={useSource(runId)}>
      {(chains) => {
        const all = chains.flatMap((chain) => chain.versions.map((version) => ({ ...version, chain })));
        const index = wanted === null ? (chains[0]?.versions.length ?? 0) - 1 : Number(wanted);
        const shown = all[index] ?? all[0];
        if (!shown) return <Empty icon="file" title="This run has no recorded source" />;
        return (
          <div className="chooser-layout" data-several>
            <nav className="chooser card" aria-label="Versions">
              {all.map((each, place) => (
                <Link
                  key={place}
                  to={withQuery(runPath(runId), { tab: "source", version: place })}
                  aria-current={each === shown || undefined}
                >
                  <span className="truncate">
                    {[EVENTS[each.event] ?? each.event, each.chain.parent?.label].filter(Boolean).join(": ")}
                  </span>
                  <span className="muted small">{`${each.commit.slice(0, 10)} · ${count(each.calls, "call")}`}</span>
                </Link>
              ))}
            </nav>
            <div className="stack">
              <Facts
                layout="figures"
                facts={[
                  ["Commit", shown.commit.slice(0, 10)],
                  ["Took over", dateTime(shown.timestamp)],
                  [
                    "First call",
                    shown.calls > 0 && <Link to={callAddress(runId, shown.first_seq)}>call {shown.first_seq}</Link>,
                  ],
                ]}
              />
              <FileDiffs
                key={shown.commit}
                queryKey={["run", runId, "commit", shown.commit]}
                read={(page) => data.sourceChanges(runId, shown.commit, page)}
                whenEmpty={<Empty icon="file" title="This version has the same files as the one before" />}
              />
            </div>
          </div>
        );
      }}
    </Loaded>
  );
}
