import { useMemo, useState } from "react";
import { count } from "../../lib/format";
import { setQuery, useAddress } from "../../lib/router";
import { Badge, type Tone } from "../../ui/Badge";
import { Button } from "../../ui/Button";
import { Icon } from "../../ui/Icon";
import { Visible } from "../../ui/Visible";
import type { Call, Overview, Pair } from "../data/types";
import { CallDetailView } from "../detail/CallDetailView";
import { costOf, labelOf, lookOf, outcomeOf } from "../parts/calls";

const ROWS_AT_ONCE = 200;
const FEWEST_FOLDED = 6;
const RELATIONS: Record<Pair["relation"], [Tone, string]> = {
  same: ["neutral", "same"],
  args_differ: ["warn", "arguments differ"],
  result_differs: ["violet", "result differs"],
  only_left: ["bad", "only in A"],
  only_right: ["good", "only in B"],
};

export interface Side {
  run: Overview;
  calls: ReadonlyMap<number, Call>;
}

/** The calls of two runs, side by side. A long stretch of equal calls is folded. */
export function Pairs({ pairs, sides }: { pairs: Pair[]; sides: [Side, Side] }) {
  const [unfolded, setUnfolded] = useState<number[]>([]);
  const [limit, setLimit] = useState(ROWS_AT_ONCE);
  const items = useMemo(() => fold(pairs, unfolded), [pairs, unfolded]);
  if (!pairs.length) return <p className="muted">Neither run has made a call.</p>;
  return (
    <div className="pairs card">
      {items.slice(0, limit).map(({ index, folded }) =>
        folded ? (
          <Button key={index} variant="quiet" icon="chevronDown" onClick={() => setUnfolded([...unfolded, index])}>
            {count(folded, "call")} that are the same
          </Button>
        ) : (
          <PairView key={index} index={index} pair={pairs[index] as Pair} sides={sides} />
        ),
      )}
      {items.length > limit && (
        <Button variant="quiet" onClick={() => setLimit(2 * limit)}>
          Show more
        </Button>
      )}
    </div>
  );
}

function PairView({ index, pair, sides }: { index: number; pair: Pair; sides: [Side, Side] }) {
  const isOpen = useAddress().query.get("pair") === String(index);
  const [tone, words] = RELATIONS[pair.relation];
  const halves = sides.map(({ run, calls }, at) => ({
    run,
    letter: at ? "B" : "A",
    call: calls.get((at ? pair.right : pair.left) ?? 0),
  }));
  return (
    <div className="pair" data-relation={pair.relation}>
      <button
        type="button"
        aria-expanded={isOpen}
        onClick={() => setQuery({ pair: isOpen ? null : index }, { replace: true })}
      >
        {halves.map(({ letter, call }) => (call ? <Brief key={letter} call={call} /> : <span key={letter} />))}
        <Badge tone={tone}>{words}</Badge>
      </button>
      {isOpen && (
        <div className="pair-details">
          {halves.map(({ run, letter, call }) => (
            <div key={letter} className="stack">
              <h3>{call ? `${letter}, call ${call.seq}` : `${letter} made no such call`}</h3>
              {call && <CallDetailView run={run} call={call} />}
            </div>
          ))}
        </div>
      )}
    </div>
  );
}

function Brief({ call }: { call: Call }) {
  const { icon, tone } = lookOf(call);
  const outcome = outcomeOf(call);
  return (
    <span className="pair-call" data-tone={tone}>
      <span className="call-icon">
        <Icon name={icon} size={13} />
      </span>
      <b>{call.function}</b>
      <span className="call-words truncate">
        <Visible text={labelOf(call)} />
        {outcome && <bdi className="muted"> → {outcome}</bdi>}
      </span>
      <span className="call-cost">{costOf(call)}</span>
    </span>
  );
}

function fold(pairs: Pair[], unfolded: number[]): { index: number; folded: number }[] {
  const items = [];
  for (let index = 0; index < pairs.length; ) {
    let end = index;
    while (pairs[end]?.relation === "same") end++;
    if (end - index >= FEWEST_FOLDED && !unfolded.includes(index)) {
      items.push({ index, folded: end - index });
      index = end;
    }
    for (const last = Math.min(end, pairs.length - 1); index <= last; index++) items.push({ index, folded: 0 });
  }
  return items;
}
