import "./ChildrenTab.css";
import { useState } from "react";
import { capitalized, cost, duration, number } from "../lib/format";
import { navigate, setQuery, useAddress } from "../lib/router";
import { Badge, StatusBadge } from "../ui/Badge";
import { Button } from "../ui/Button";
import { Checkbox } from "../ui/Field";
import { Link } from "../ui/Link";
import { Empty, Loaded } from "../ui/States";
import { Visible } from "../ui/Visible";
import { callAddress, compareAddress } from "./address";
import { useChildren } from "./data/queries";
import type { Child, ChildRun } from "./data/types";
import { Facts, Section } from "./parts/Facts";
import { LongText, Recorded } from "./parts/Long";
import { RunLink } from "./parts/RunLink";

const GROUPS_AT_ONCE = 30;

export function ChildrenTab({ runId }: { runId: string }) {
  const [limit, setLimit] = useState(GROUPS_AT_ONCE);
  return (
    <Loaded query={useChildren(runId)}>
      {(children) => {
        const groups = [...Map.groupBy(children, ({ parent }) => `${parent.run_id} ${parent.seq}`)];
        if (!groups.length) return <Empty icon="fork" title="No branch, sub-agent or actor has started" />;
        return (
          <div className="children">
            {groups.slice(0, limit).map(([key, group]) => (
              <Group key={key} runId={runId} group={group} />
            ))}
            {groups.length > limit && <Button onClick={() => setLimit(2 * limit)}>Show more</Button>}
          </div>
        );
      }}
    </Loaded>
  );
}

/** The children of one call. Any two attempts of rival branches can be compared. */
function Group({ runId, group }: { runId: string; group: Child[] }) {
  const picked = useAddress().query.getAll("pick");
  const { seq, kind } = (group[0] as Child).parent;
  const ids = kind === "branch" ? group.flatMap(({ attempts }) => attempts.map((each) => each.run_id)) : [];
  const [a, b] = ids.length === 2 ? ids : ids.filter((id) => picked.includes(id));

  function pick(id: string, isPicked: boolean) {
    const others = picked.filter((each) => each !== id && ids.includes(each));
    setQuery({ pick: isPicked ? [...others.slice(-1), id] : others }, { replace: true });
  }

  return (
    <div className="stack">
      <div className="page-heading row">
        <h2>
          {{ branch: "Branches", agent: "Sub-agent" }[kind] ?? capitalized(kind)} of{" "}
          <Link to={callAddress(runId, seq)}>call {seq}</Link>
        </h2>
        {ids.length > 1 && (
          <Button icon="compare" disabled={!a || !b} onClick={() => a && navigate(compareAddress(a, b))}>
            {a && b ? "Compare these two" : "Pick two to compare"}
          </Button>
        )}
      </div>
      <div className="rivals">
        {group.flatMap(({ parent, attempts }) =>
          attempts.map((attempt, index) => (
            <div key={attempt.run_id} className="rival card stack">
              <div className="row">
                <h3>
                  <RunLink runId={attempt.run_id}>
                    <Visible text={parent.label || attempt.run_id} />
                  </RunLink>
                </h3>
                <StatusBadge status={attempt.status} />
                {index > 0 && <Badge>rerun {index}</Badge>}
                {ids.length > 2 && (
                  <Checkbox checked={picked.includes(attempt.run_id)} onChange={(is) => pick(attempt.run_id, is)}>
                    Compare
                  </Checkbox>
                )}
              </div>
              <Attempt attempt={attempt} />
            </div>
          )),
        )}
      </div>
    </div>
  );
}

function Attempt({ attempt }: { attempt: ChildRun }) {
  return (
    <>
      <Facts
        layout="figures"
        facts={[
          ["Cost", cost(attempt)],
          ["Calls", number(attempt.calls)],
          ["Worked for", duration(attempt.running_ms)],
          ["Agent", attempt.agent],
        ]}
      />
      <Section title="Input">
        <Recorded json={attempt.input} isShort />
      </Section>
      {attempt.output !== null && (
        <Section title="Output">
          <Recorded json={attempt.output} />
        </Section>
      )}
      {attempt.reason && (
        <Section title="Why it stopped">
          <LongText text={attempt.reason} />
        </Section>
      )}
    </>
  );
}
