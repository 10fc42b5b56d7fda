import "./TimelineTab.css";
import { useMemo, useState } from "react";
import { count, number } from "../../lib/format";
import { setQuery, useAddress } from "../../lib/router";
import { Dialog } from "../../ui/Dialog";
import { Checkbox } from "../../ui/Field";
import { ErrorNotice, Loading, Notice } from "../../ui/States";
import type { Calls } from "../data/progress";
import { useCallAhead } from "../data/queries";
import { useRunData } from "../data/runData";
import { type Crash, hasEnded, isFinished, type Match, type Overview } from "../data/types";
import { isNotable } from "../parts/calls";
import { useIsNarrow, useNow } from "../parts/screen";
import { Axis } from "./axis";
import { Detail, titleOf } from "./Detail";
import { RowList } from "./RowList";
import { arrange, RUN_ROW, withoutCollapsed } from "./rows";

interface Props {
  run: Overview;
  calls: Calls;
  crashes: Crash[];
  /** Undefined unless there is a search. */
  matches?: Match[];
}

export function rowIdOf(match: Match): string {
  return match.seq ? String(match.seq) : RUN_ROW;
}

export function TimelineTab({ run, calls, crashes, matches }: Props) {
  const { query } = useAddress();
  const isNarrow = useIsNarrow();
  const [collapsed, setCollapsed] = useState<ReadonlySet<string>>(new Set());
  // On a small screen the detail covers the list, so there the keys move a cursor, and only Enter or a tap opens it.
  const [cursor, setCursor] = useState<string | null>(null);
  const [chosenId, onlyNotable] = [query.get("call"), query.has("notable")];
  const selectedId = chosenId ?? (isNarrow ? cursor : null) ?? String(run.failed_seq ?? run.waits[0]?.seq ?? RUN_ROW);

  const all = useMemo(
    () => arrange(run.run_id, Date.parse(run.created_at), calls.bySeq, crashes),
    [run.run_id, run.created_at, calls.bySeq, crashes],
  );
  const hasOpenCalls = useMemo(() => all.some(({ call }) => call && !hasEnded(call)), [all]);
  const isLive = useRunData().follow !== undefined && !isFinished(run) && hasOpenCalls;
  const clockMs = useNow(isLive);
  const nowMs = isLive ? clockMs : Date.parse(run.updated_at);
  const axis = useMemo(() => new Axis(all, nowMs), [all, nowMs]);
  const found = useMemo(() => new Map(matches?.map((match) => [rowIdOf(match), match])), [matches]);
  const isFiltered = onlyNotable || matches !== undefined;
  const rows = useMemo(() => {
    if (!isFiltered) return withoutCollapsed(all, collapsed);
    return all.filter(
      (row) => (!matches || found.has(row.id)) && (!onlyNotable || row.crash || (row.call && isNotable(row.call))),
    );
  }, [all, collapsed, found, isFiltered, matches, onlyNotable]);

  function select(id: string, options?: { replace: boolean }) {
    setCursor(id);
    if (!(isNarrow && options?.replace)) setQuery({ call: id }, options);
  }

  function toggle(id: string) {
    setCollapsed(new Set(collapsed.has(id) ? [...collapsed].filter((each) => each !== id) : [...collapsed, id]));
  }

  const listed = all.find(({ id }) => id === selectedId);
  const ahead = useCallAhead(run.run_id, !listed && calls.bySeq.size && !calls.isComplete ? Number(selectedId) : null);
  const selected = listed ?? (ahead && { id: selectedId, depth: 0, startMs: 0, call: ahead });
  const absent = calls.isComplete ? <Notice>This run has no call {selectedId}.</Notice> : <Loading />;
  const detail = selected ? <Detail key={selected.id} run={run} row={selected} text={query.get("q") ?? ""} /> : absent;
  const total = calls.bySeq.size;
  return (
    <div className="timeline">
      <section className="timeline-list card" aria-label="Timeline" aria-busy={!calls.isComplete}>
        <div className="timeline-tools">
          <span className="muted">
            {isFiltered && `${number(rows.filter(({ call }) => call).length)} of `}
            {calls.isComplete ? count(total, "call") : `Loading ${count(run.calls, "call")}…`}
            {axis.gaps.length > 0 && !isNarrow && ` · ${count(axis.gaps.length, "long wait")} drawn short`}
          </span>
          <Checkbox checked={onlyNotable} onChange={(checked) => setQuery({ notable: checked ? 1 : null })}>
            Only problems and decisions
          </Checkbox>
        </div>
        <ErrorNotice error={calls.error} />
        {rows.length ? (
          <RowList
            rows={rows}
            run={run}
            axis={axis}
            selectedId={selectedId}
            revealsSelected={chosenId !== null || (isNarrow ? cursor !== null : run.failed_seq !== null)}
            matches={found}
            collapsed={isFiltered ? null : collapsed}
            onSelect={select}
            onToggle={toggle}
          />
        ) : (
          <p className="timeline-nothing">No call matches.</p>
        )}
      </section>
      {isNarrow ? (
        chosenId && (
          <Dialog
            title={selected ? titleOf(selected) : "Call"}
            onClose={() => setQuery({ call: null }, { replace: true })}
          >
            {detail}
          </Dialog>
        )
      ) : (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: The pane scrolls, so the keyboard must be able to reach it.
        <section key={selectedId} className="timeline-detail card" aria-label="Detail" tabIndex={0}>
          {selected && <h2>{titleOf(selected)}</h2>}
          {detail}
        </section>
      )}
    </div>
  );
}
