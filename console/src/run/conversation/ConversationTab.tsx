import "./ConversationTab.css";
import "../parts/chooser.css";
import { useEffect, useMemo, useRef, useState } from "react";
import { cost, count, dollars, duration } from "../../lib/format";
import { useAddress } from "../../lib/router";
import { Button } from "../../ui/Button";
import { Link } from "../../ui/Link";
import { Empty, Loaded } from "../../ui/States";
import { callAddress, conversationAddress } from "../address";
import { useConversations, useTurns } from "../data/queries";
import { type Call, type Conversation, hasEnded, isFinished, type Overview, type Turn } from "../data/types";
import { costOf, Marks } from "../parts/calls";
import { Facts, tokensInBrief } from "../parts/Facts";
import { useFollowEnd } from "../parts/screen";
import { TurnMessages } from "./Messages";
import { pairResults } from "./pairing";

const LISTED_AT_ONCE = 200;

export function ConversationTab({ run }: { run: Overview }) {
  const wanted = Number(useAddress().query.get("chat"));
  return (
    <Loaded query={useConversations(run.run_id)}>
      {(all) => {
        const shown = all.find(({ id }) => id === wanted) ?? longest(all);
        if (!shown) return <Empty icon="message" title="No model has been asked" />;
        return (
          <div className="chooser-layout" data-several={all.length > 1 || undefined}>
            {all.length > 1 && <Chooser runId={run.run_id} all={all} shown={shown} />}
            <Thread key={shown.id} run={run} conversation={shown} />
          </div>
        );
      }}
    </Loaded>
  );
}

/** Agents make small requests on the side, such as for a title. The longest conversation is their real work. */
function longest(all: Conversation[]): Conversation | undefined {
  return all.reduce<Conversation | undefined>(
    (best, each) => (best && best.turns >= each.turns ? best : each),
    undefined,
  );
}

function Chooser({ runId, all, shown }: { runId: string; all: Conversation[]; shown: Conversation }) {
  const [limit, setLimit] = useState(LISTED_AT_ONCE);
  return (
    <nav className="chooser card" aria-label="Conversations">
      {all.slice(0, limit).map((each) => (
        <Link key={each.id} to={conversationAddress(runId, each.id)} aria-current={each === shown || undefined}>
          <span className="truncate">{each.title}</span>
          <span className="truncate muted small">
            {[each.child_label, count(each.turns, "turn"), cost(each)].filter(Boolean).join(" · ")}
          </span>
        </Link>
      ))}
      {all.length > limit && (
        <Button variant="quiet" onClick={() => setLimit(2 * limit)}>
          Show more
        </Button>
      )}
    </nav>
  );
}

function Thread({ run, conversation }: { run: Overview; conversation: Conversation }) {
  const { inherited_cost_usd: inherited, continues } = conversation;
  return (
    <section className="thread card" aria-label="Messages">
      <Facts
        layout="figures"
        facts={[
          ["Turns", conversation.turns],
          ["Tokens", tokensInBrief(conversation.token_usage)],
          [
            "Total cost",
            <>
              {cost(conversation)} {inherited > 0 && <small>of which {dollars(inherited)} inherited</small>}
            </>,
          ],
          ["Goes on from", continues && <Link to={callAddress(run.run_id, continues)}>call {continues}</Link>],
        ]}
      />
      <Loaded query={useTurns(run.run_id, conversation.id)}>{(turns) => <Turns run={run} turns={turns} />}</Loaded>
    </section>
  );
}

function Turns({ run, turns }: { run: Overview; turns: Turn[] }) {
  const paired = useMemo(() => pairResults(turns), [turns]);
  const wanted = useAddress().query.get("turn");
  const list = useRef<HTMLOListElement>(null);
  useFollowEnd(list, !isFinished(run));
  useEffect(() => {
    if (wanted) list.current?.querySelector("[data-wanted]")?.scrollIntoView();
  }, [wanted]);
  return (
    <ol ref={list} className="turns">
      {paired.map((each) => (
        <li key={each.turn.call.seq} data-wanted={String(each.turn.call.seq) === wanted || undefined}>
          <TurnMessages paired={each} about={<About runId={run.run_id} call={each.turn.call} />} />
        </li>
      ))}
    </ol>
  );
}

function About({ runId, call }: { runId: string; call: Call }) {
  const facts = [call.model, hasEnded(call) && duration(call.duration_ms), costOf(call)];
  return (
    <>
      <span>{facts.filter(Boolean).join(" · ")}</span>
      <Marks call={call} />
      <Link to={callAddress(runId, call.seq)} className="turn-call">
        Call {call.seq}
      </Link>
    </>
  );
}
