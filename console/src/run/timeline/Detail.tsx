import { type RefObject, useEffect, useRef } from "react";
import { dateTime } from "../../lib/format";
import { patternOf } from "../data/search";
import type { Crash, Overview } from "../data/types";
import { CallDetailView } from "../detail/CallDetailView";
import { RunDetail } from "../detail/RunDetail";
import { Facts } from "../parts/Facts";
import { UnfoldedContext } from "../parts/Long";
import { RunLink } from "../parts/RunLink";
import type { Row } from "./rows";

const MAX_HIGHLIGHTS = 500;

export function titleOf({ call, crash }: Row): string {
  if (!call) return crash ? "Crash" : "The run";
  return `Call ${call.seq} · ${["step", "tool"].includes(call.function) ? call.label : call.function}`;
}

/** What the selected row stands for, in full. `text` is marked wherever it occurs, and its first place is shown. */
export function Detail({ run, row, text }: { run: Overview; row: Row; text: string }) {
  const element = useRef<HTMLDivElement>(null);
  useHighlight(element, text);
  return (
    <UnfoldedContext value={text !== ""}>
      <div ref={element}>
        {row.call ? (
          <CallDetailView run={run} call={row.call} />
        ) : row.crash ? (
          <CrashDetail crash={row.crash} />
        ) : (
          <RunDetail run={run} />
        )}
      </div>
    </UnfoldedContext>
  );
}

function CrashDetail({ crash }: { crash: Crash }) {
  return (
    <div className="stack">
      <p>
        The agent's process died, or stopped answering. A new one took over here, and got the results of the earlier
        calls from the journal.
      </p>
      <Facts
        facts={[
          ["Resumed", dateTime(crash.timestamp)],
          ["Lease", crash.epoch],
          ["Child", crash.label && <RunLink runId={crash.run_id}>{crash.label}</RunLink>],
        ]}
      />
    </div>
  );
}

function useHighlight(root: RefObject<HTMLElement | null>, text: string): void {
  useEffect(() => {
    const element = root.current;
    if (!element || !text) return;
    let isShown = false;
    const mark = () => {
      const ranges = rangesOf(element, text);
      CSS.highlights?.set("match", new Highlight(...ranges));
      if (ranges[0] && !isShown) reveal(ranges[0], element);
      isShown ||= ranges.length > 0;
    };
    const observer = new MutationObserver(mark); // The detail arrives in parts.
    observer.observe(element, { childList: true, subtree: true });
    mark();
    return () => {
      observer.disconnect();
      CSS.highlights?.delete("match");
    };
  }, [root, text]);
}

function rangesOf(element: HTMLElement, text: string): Range[] {
  const [ranges, pattern] = [[] as Range[], patternOf(text, "g")];
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  for (let node = walker.nextNode(); node; node = walker.nextNode()) {
    for (const found of node.nodeValue?.matchAll(pattern) ?? []) {
      const range = new Range();
      range.setStart(node, found.index);
      range.setEnd(node, found.index + found[0].length);
      if (ranges.push(range) === MAX_HIGHLIGHTS) return ranges;
    }
  }
  return ranges;
}

/** A match may be deep inside one long text, so it is the range that is scrolled to, and not its element. */
function reveal(range: Range, element: HTMLElement): void {
  const pane = element.parentElement;
  if (!pane) return;
  const { top, bottom } = pane.getBoundingClientRect();
  const [place, lowest] = [range.getBoundingClientRect(), Math.min(bottom, innerHeight)];
  if (place.top < top || place.bottom > lowest) pane.scrollBy(0, place.top - (top + lowest) / 2);
  // At the end of the pane, only the window can still scroll.
  scrollBy(0, Math.max(0, range.getBoundingClientRect().bottom + 48 - innerHeight));
}
