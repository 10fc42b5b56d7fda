import "./RowList.css";
import {
  type KeyboardEvent,
  type MouseEvent,
  type RefObject,
  useEffect,
  useLayoutEffect,
  useRef,
  useState,
} from "react";
import { useAddress } from "../../lib/router";
import { useShortcut } from "../../lib/shortcuts";
import type { Match, Overview } from "../data/types";
import { useIsNarrow } from "../parts/screen";
import type { Axis } from "./axis";
import { elementId, RowView } from "./RowView";
import type { Row } from "./rows";

const ROW_PX = { wide: 32, narrow: 44 };
// Rows are drawn in blocks of this many, with a block to spare on each side, so that most frames draw nothing new.
const BLOCK_ROWS = 10;
// This much of the window's top is under the bars, and on a phone this much of its bottom.
const COVERED_PX = { top: 110, bottom: 70 };

// For each entry of the history, the row that was last scrolled to. Back then keeps the place where the person was.
const revealed = new Map<string, string>();

interface Props {
  rows: Row[];
  run: Overview;
  axis: Axis;
  selectedId: string;
  /** Whether to scroll to the selected row. */
  revealsSelected: boolean;
  matches: ReadonlyMap<string, Match>;
  /** Null while the list is filtered, and so is not a tree. */
  collapsed: ReadonlySet<string> | null;
  onSelect(id: string, options?: { replace: boolean }): void;
  onToggle(id: string): void;
}

/** The rows scroll with the window, and only those in view exist. */
export function RowList({
  rows,
  run,
  axis,
  selectedId,
  revealsSelected,
  matches,
  collapsed,
  onSelect,
  onToggle,
}: Props) {
  const list = useRef<HTMLDivElement>(null);
  const rowPx = useIsNarrow() ? ROW_PX.narrow : ROW_PX.wide;
  const [first, end] = useRowsInView(list, rowPx);
  const selected = rows.findIndex(({ id }) => id === selectedId);
  const { entry } = useAddress();

  useEffect(() => {
    if (!revealsSelected || selected < 0 || !list.current || revealed.get(entry) === selectedId) return;
    revealed.set(entry, selectedId);
    const top = list.current.getBoundingClientRect().top + selected * rowPx;
    const beyond = Math.min(0, top - COVERED_PX.top) || Math.max(0, top + rowPx + COVERED_PX.bottom - innerHeight);
    if (selected > 0 || beyond < 0) scrollBy(0, Math.abs(beyond) > innerHeight / 2 ? top - innerHeight / 2 : beyond);
  }, [entry, revealsSelected, selected, selectedId, rowPx]);

  function moveTo(index: number) {
    const row = rows[Math.max(0, Math.min(index, rows.length - 1))];
    if (row) onSelect(row.id, { replace: true });
  }
  useShortcut("j", "Next call", () => moveTo(selected + 1));
  useShortcut("k", "Previous call", () => moveTo(selected - 1));

  function onKeyDown(event: KeyboardEvent) {
    const page = Math.floor(innerHeight / rowPx / 2);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, Home: -rows.length, End: rows.length };
    const toggles = collapsed?.has(selectedId) ? "ArrowRight" : "ArrowLeft";
    if (event.altKey || event.metaKey || event.ctrlKey) return;
    if (event.key in steps) moveTo(selected + steps[event.key as keyof typeof steps]);
    else if (event.key === toggles && rows[selected]?.hasChildren) onToggle(selectedId);
    else if (event.key === "Enter") onSelect(selectedId);
    else return;
    event.preventDefault();
  }

  function onClick({ target }: MouseEvent) {
    const id = (target as Element).closest<HTMLElement>("[data-id]")?.dataset.id;
    list.current?.focus({ preventScroll: true }); // A row loses the focus when it scrolls out of view.
    if (id) ((target as Element).closest("[data-toggle]") ? onToggle : onSelect)(id);
  }

  return (
    <div
      ref={list}
      className="call-rows"
      role="tree"
      aria-label="Calls"
      aria-activedescendant={first <= selected && selected < end ? elementId(selectedId) : undefined}
      tabIndex={0}
      style={{ height: rows.length * rowPx, paddingTop: Math.min(first, rows.length) * rowPx }}
      onKeyDown={onKeyDown}
      onClick={onClick}
    >
      {rows.slice(first, end).map((row) => (
        <RowView
          key={row.id}
          row={row}
          run={run}
          axis={axis}
          match={matches.get(row.id)}
          isSelected={row.id === selectedId}
          isFlat={!collapsed}
          isCollapsed={collapsed?.has(row.id) ?? false}
        />
      ))}
    </div>
  );
}

function useRowsInView(list: RefObject<HTMLElement | null>, rowPx: number): [first: number, end: number] {
  const [first, setFirst] = useState(0);
  const [length, setLength] = useState(0);
  useLayoutEffect(() => {
    function measure() {
      const above = -(list.current?.getBoundingClientRect().top ?? 0) / rowPx;
      setFirst(Math.max(0, Math.floor(above / BLOCK_ROWS) - 1) * BLOCK_ROWS);
      setLength(Math.ceil(innerHeight / rowPx) + 3 * BLOCK_ROWS);
    }
    measure();
    const listening = new AbortController();
    for (const name of ["scroll", "resize"])
      addEventListener(name, measure, { passive: true, signal: listening.signal });
    return () => listening.abort();
  }, [list, rowPx]);
  return [first, first + length];
}
