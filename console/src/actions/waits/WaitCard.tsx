import "./WaitCard.css";
import { useMutation } from "@tanstack/react-query";
import { type ComponentType, type ReactNode, useEffect, useId, useRef, useState } from "react";
import { useCan, useIsOperator } from "../../api/session";
import type { Operation, Wait } from "../../api/types";
import { runPath, withQuery } from "../../lib/router";
import { Badge, type Tone } from "../../ui/Badge";
import { Icon, type IconName } from "../../ui/Icon";
import { Link } from "../../ui/Link";
import { ErrorNotice } from "../../ui/States";
import { Time } from "../../ui/Time";
import { Visible } from "../../ui/Visible";
import { Answer } from "./Answer";
import { Approval } from "./Approval";
import { Details } from "./Details";
import type { DecisionProps } from "./decision";
import { Raise } from "./Raise";
import { Resolution } from "./Resolution";
import { Unstick } from "./Unstick";

interface Kind {
  title: string;
  icon: IconName;
  tone: Tone;
  operation: Operation;
  Controls: ComponentType<DecisionProps>;
}

const DOUBLE_TAP_MS = 500;

const STUCK: Kind = { title: "Stuck", icon: "alert", tone: "bad", operation: "resume", Controls: Unstick };
const KINDS: Record<string, Kind> = {
  approval: { title: "Approval", icon: "shield", tone: "warn", operation: "approve", Controls: Approval },
  input: { title: "Question", icon: "message", tone: "accent", operation: "answer", Controls: Answer },
  doubt: { title: "In doubt", icon: "question", tone: "violet", operation: "resolve", Controls: Resolution },
  budget: { title: "Limit reached", icon: "coin", tone: "warn", operation: "resume", Controls: Raise },
};

export function needsPerson(wait: Pick<Wait, "kind">): boolean {
  return wait.kind in KINDS;
}

/** Identifies one request. A call that asks again, and a run that gets stuck again, make a new one. */
export function waitKey({ run_id, seq, occurrence, kind, since }: Wait): string {
  // A run that lacks a worker is still changed by signals, and its `since` is the time of its last change.
  return JSON.stringify([run_id, seq, occurrence, kind, kind === "no_worker" ? "" : since]);
}

interface WaitCardProps {
  wait: Wait;
  /** Says which run is asking, where the page does not. */
  source?: ReactNode;
  /** The wait has ended, perhaps by someone else's decision. */
  isOver?: boolean;
}

/** One request, with all that a person needs to decide it. The card keeps its size once it is decided. */
export function WaitCard({ wait, source, isOver }: WaitCardProps) {
  const { title, icon, tone, operation, Controls } = KINDS[wait.kind] ?? STUCK;
  const can = useCan();
  const isOperator = useIsOperator();
  const isAllowed = can(operation) && (wait.kind !== "budget" || isOperator);
  const card = useRef<HTMLElement>(null);
  const promptId = useId();
  const isNew = useIsNew();

  const decision = useMutation({ mutationFn: (request: () => Promise<{ text: string; tone: Tone }>) => request() });
  const decide: DecisionProps["decide"] = (text, send, tone = "good") => {
    card.current?.focus({ preventScroll: true }); // The control that has the focus is about to be disabled.
    decision.mutate(() => send().then(() => ({ text, tone })));
  };
  const outcome = decision.data?.text ?? (isOver && !decision.isPending ? "No longer waiting" : null);

  return (
    <article ref={card} className="wait card stack" tabIndex={-1} aria-labelledby={promptId} data-over={!!outcome}>
      <div className="wait-heading">
        <Badge tone={outcome ? "neutral" : tone} icon={icon}>
          {title}
        </Badge>
        <span className="wait-since muted small">
          <Time at={wait.since} />
        </span>
        {source && <div className="wait-source row">{source}</div>}
      </div>
      <h2 id={promptId} className="wait-prompt">
        <Visible text={wait.prompt} />
      </h2>
      <Details wait={wait} isOver={isOver}>
        <Facts wait={wait} />
        <div className="wait-decision">
          <fieldset disabled={isNew || decision.isPending || !!outcome} data-new={isNew}>
            {isAllowed ? (
              <Controls wait={wait} decide={decide} />
            ) : (
              <p className="muted">Deciding this needs another role.</p>
            )}
          </fieldset>
          <p className="wait-outcome" role="status" data-tone={decision.data?.tone ?? "neutral"}>
            {decision.data && <Icon name={decision.data.tone === "good" ? "check" : "stop"} />}
            {outcome}
          </p>
        </div>
        <ErrorNotice error={decision.error} />
      </Details>
    </article>
  );
}

/** A run's next request can take the place of its last at once, where a double tap would decide it unread. */
function useIsNew(): boolean {
  const [isNew, setNew] = useState(true);
  useEffect(() => {
    const timer = setTimeout(() => setNew(false), DOUBLE_TAP_MS);
    return () => clearTimeout(timer);
  }, []);
  return isNew;
}

function Facts({ wait }: { wait: Wait }) {
  if (!wait.seq && !wait.site) return null;
  return (
    <ul className="wait-facts row muted small">
      {wait.seq > 0 && (
        <li>
          <Link to={withQuery(runPath(wait.run_id), { call: wait.seq })}>Call {wait.seq}</Link>
        </li>
      )}
      {wait.occurrence > 1 && <li>Asked {wait.occurrence} times</li>}
      {wait.site && (
        <li>
          <Visible text={wait.site} />
        </li>
      )}
      {wait.idempotency_key && (
        <li>
          Idempotency key <code>{wait.idempotency_key}</code>
        </li>
      )}
      {wait.deadline && (
        <li>
          Expires <Time at={wait.deadline} />
        </li>
      )}
    </ul>
  );
}
