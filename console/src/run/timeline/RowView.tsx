import { type CSSProperties, memo } from "react";
import { cost, duration } from "../../lib/format";
import { Icon } from "../../ui/Icon";
import { Visible } from "../../ui/Visible";
import { type Call, hasEnded, type Match, type Overview } from "../data/types";
import { costOf, labelOf, lookOf, Marks, outcomeOf } from "../parts/calls";
import type { Axis } from "./axis";
import type { Row } from "./rows";

const DEEPEST_INDENT = 8;
const MATCH_LEAD_CHARACTERS = 18;

interface Props {
  row: Row;
  run: Overview;
  axis: Axis;
  match?: Match;
  isSelected: boolean;
  isFlat: boolean;
  isCollapsed: boolean;
}

export function elementId(rowId: string): string {
  return `row-${rowId}`;
}

/** The list handles clicks and keys, and finds the row by `data-id`. */
export const RowView = memo(({ row, run, axis, match, isSelected, isFlat, isCollapsed }: Props) => {
  const { call, crash } = row;
  const { icon, tone } = call ? lookOf(call) : crash ? CRASH_LOOK : RUN_LOOK;
  const bar = call || crash ? axis.bar(row.startMs, axis.endOf(row)) : axis.bar(axis.firstMs, axis.lastMs);
  const [depth, canCollapse] = [isFlat ? 0 : row.depth, row.hasChildren && !isFlat];
  return (
    <div
      id={elementId(row.id)}
      className="call-row"
      role="treeitem"
      tabIndex={-1}
      aria-level={depth + 1}
      aria-selected={isSelected}
      aria-expanded={canCollapse ? !isCollapsed : undefined}
      data-id={row.id}
      data-tone={tone}
      data-kind={crash ? "crash" : call?.inherited || call?.set_aside ? "faded" : undefined}
      style={{ "--depth": Math.min(depth, DEEPEST_INDENT) } as CSSProperties}
    >
      <span className="call-seq">{call?.seq}</span>
      <span className="call-name">
        <span className="call-indent" />
        <span className="call-toggle" data-toggle={canCollapse || undefined}>
          {canCollapse && <Icon name={isCollapsed ? "chevronRight" : "chevronDown"} size={14} />}
        </span>
        <span className="call-icon">
          <Icon name={icon} size={13} />
        </span>
        {call?.child_label && call.child_id !== run.run_id && <span className="label">{call.child_label}</span>}
        <b>{call?.function ?? (crash ? "crash" : "run")}</b>
        <span className="call-words truncate">
          {match ? (
            <Found match={match} />
          ) : call ? (
            <Words call={call} />
          ) : crash ? (
            "resumed from the journal"
          ) : (
            run.agent
          )}
        </span>
        {call?.changed_files && (
          <span className="call-files" title="Files changed">
            <Icon name="file" size={13} />
            {call.changed_files.count}
          </span>
        )}
        {call && <Marks call={call} />}
      </span>
      <span className="call-track">
        <i
          data-open={(call && !hasEnded(call)) || undefined}
          style={{ left: `${bar.left}%`, width: `${bar.width}%` }}
        />
      </span>
      <span className="call-time">
        {call ? hasEnded(call) && duration(call.duration_ms) : !crash && duration(axis.lastMs - axis.firstMs)}
      </span>
      <span className="call-cost">
        {call ? (call.inherited && costOf(call) ? `(${costOf(call)})` : costOf(call)) : !crash && cost(run)}
      </span>
    </div>
  );
});

const CRASH_LOOK = { icon: "retry", tone: "bad" } as const;
const RUN_LOOK = { icon: "play", tone: "neutral" } as const;

function Words({ call }: { call: Call }) {
  const [label, outcome] = [labelOf(call), outcomeOf(call)];
  return (
    <>
      <Visible text={label} />
      {outcome && <bdi className="muted">{`${label && " "}→ ${outcome}`}</bdi>}
    </>
  );
}

function Found({ match }: { match: Match }) {
  return (
    <bdi>
      <span className="muted">{match.field}: </span>
      {match.before.length > MATCH_LEAD_CHARACTERS && "…"}
      {match.before.slice(-MATCH_LEAD_CHARACTERS)}
      <mark>{match.text}</mark>
      {match.after}
    </bdi>
  );
}
