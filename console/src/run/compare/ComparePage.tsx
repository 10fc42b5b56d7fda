import "../ChildrenTab.css";
import "./ComparePage.css";
import { useQuery } from "@tanstack/react-query";
import { type FormEvent, useState } from "react";
import { count, dollars, duration, number } from "../../lib/format";
import { IS_REPORT, navigate, useAddress } from "../../lib/router";
import { useStore } from "../../lib/store";
import { Badge, StatusBadge } from "../../ui/Badge";
import { Button } from "../../ui/Button";
import { TextField } from "../../ui/Field";
import { Page } from "../../ui/Page";
import { Empty, Failed, Loaded, Loading, Notice } from "../../ui/States";
import { Visible } from "../../ui/Visible";
import { compareAddress } from "../address";
import { useRunData } from "../data/runData";
import type { Comparison } from "../data/types";
import { useRun } from "../data/useRun";
import { Cost, inheritedCost } from "../parts/Cost";
import { Diff, FileDiffs, WordDiff } from "../parts/Diff";
import { Facts, Section, tokensInBrief } from "../parts/Facts";
import { LongText, Recorded } from "../parts/Long";
import { RunLink } from "../parts/RunLink";
import { Pairs, type Side } from "./Pairs";

export function ComparePage() {
  const { query } = useAddress();
  const [a, b] = [query.get("a") ?? "", query.get("b") ?? ""];
  return (
    <Page title="Compare" tools={!IS_REPORT && <Chooser key={`${a} ${b}`} a={a} b={b} />}>
      {a && b ? (
        <Compared key={`${a} ${b}`} a={a} b={b} />
      ) : (
        <Empty icon="compare" title="Name two runs">
          <p>They may be any two runs, forks or branches.</p>
        </Empty>
      )}
    </Page>
  );
}

function Chooser(initial: { a: string; b: string }) {
  const [[a, b], setIds] = useState([initial.a, initial.b]);
  function submit(event: FormEvent) {
    event.preventDefault();
    navigate(compareAddress(a.trim(), b.trim()));
  }
  return (
    <form className="compare-chooser" onSubmit={submit}>
      <TextField label="Run A" required value={a} onChange={(value) => setIds([value, b])} />
      <TextField label="Run B" required value={b} onChange={(value) => setIds([a, value])} />
      <Button type="submit">Compare</Button>
    </form>
  );
}

function useSide(runId: string) {
  const { run, error, progress, reopen } = useRun(runId);
  const calls = useStore(progress.calls).bySeq;
  return { error, reopen, side: run && { run, calls } };
}

function Compared({ a, b }: { a: string; b: string }) {
  const data = useRunData();
  const [left, right] = [useSide(a), useSide(b)];
  // A comparison reads both runs in full, so it is made again only when one of them changes its status.
  const queryKey = ["compare", a, b, ...[left, right].map(({ side }) => [side?.run.created_at, side?.run.status])];
  const comparison = useQuery({
    queryKey,
    queryFn: () => data.compare(a, b),
    enabled: Boolean(left.side && right.side),
  });
  const failed = [left, right].find(({ error }) => error);
  if (failed?.error) return <Failed error={failed.error} onRetry={failed.reopen} />;
  if (!left.side || !right.side) return <Loading />;
  const sides: [Side, Side] = [left.side, right.side];
  return (
    <>
      {comparison.data && <Parting comparison={comparison.data} />}
      <div className="rivals">
        <Summary letter="A" side={sides[0]} />
        <Summary letter="B" side={sides[1]} other={sides[0]} />
      </div>
      <Loaded query={comparison}>
        {({ pairs, output_diff }) => (
          <>
            <h2 className="compare-heading">Output</h2>
            {output_diff ? (
              <div className="file">
                <Diff hunks={output_diff} />
              </div>
            ) : (
              <p className="muted">The outputs are the same.</p>
            )}
            <h2 className="compare-heading">Calls</h2>
            <Pairs pairs={pairs} sides={sides} />
            <h2 className="compare-heading">Files, from A to B</h2>
            <FileDiffs
              queryKey={[...queryKey, "files"]}
              read={(page) => data.compareFiles(a, b, page)}
              whenEmpty={<p className="muted">No file that either run changed differs between them.</p>}
            />
          </>
        )}
      </Loaded>
    </>
  );
}

function Parting({ comparison: { parting, same_calls } }: { comparison: Comparison }) {
  if (!parting)
    return <Notice tone="good">Both runs made the same {count(same_calls, "call")}, with the same results.</Notice>;
  return (
    <Notice tone="accent">
      <p>
        <b>{same_calls ? `They part after ${count(same_calls, "call")}` : "They part at their first call"}</b>
        {parting.left && parting.right ? ", in " : `, where only ${parting.left ? "A" : "B"} goes on.`}
        <code>{parting.path}</code>
      </p>
      {parting.diff && <WordDiff text={parting.diff} />}
    </Notice>
  );
}

/** What a run would have cost by itself: its own spending, and that of the calls which it inherited. */
function wholeCost({ run, calls }: Side): number | null {
  return run.cost_usd === null ? null : run.cost_usd + inheritedCost(calls);
}

function Summary({ letter, side, other }: { letter: string; side: Side; other?: Side }) {
  const { run } = side;
  const [own, others] = [wholeCost(side), other ? wholeCost(other) : null];
  const more = own !== null && others !== null ? own - others : 0;
  return (
    <div className="rival card stack">
      <div className="row">
        <Badge tone={other ? "good" : "bad"}>{letter}</Badge>
        <h2>
          <RunLink runId={run.run_id}>
            <Visible text={run.parent?.label || run.run_id} />
          </RunLink>
        </h2>
        <StatusBadge status={run.status} />
        {Math.abs(more) > 1e-9 && <Badge>{`costs ${dollars(Math.abs(more))} ${more > 0 ? "more" : "less"}`}</Badge>}
      </div>
      <Facts
        layout="figures"
        facts={[
          ["Cost", <Cost key="cost" {...side} />],
          ["Tokens", tokensInBrief(run.token_usage)],
          ["Calls", number(run.calls)],
          ["Worked for", duration(run.running_ms)],
          ["Model", run.models.map(({ model }) => model).join(", ")],
        ]}
      />
      <Section title="Input">
        <Recorded json={run.input} isShort />
      </Section>
      {run.status === "completed" && (
        <Section title="Output">
          <Recorded json={run.output} isShort />
        </Section>
      )}
      {run.reason && (
        <Section title="Why it stopped">
          <LongText text={run.reason} isShort />
        </Section>
      )}
    </div>
  );
}
