import { hasEnded } from "../data/types";
import type { Row } from "./rows";

const WAITS = new Set(["input", "sleep", "timeout", "wait_signal", "wait_run", "actors.join"]);
const LONG_GAP_MS = 10_000;
// All gaps together are drawn this wide, as a share of the time that is drawn to scale.
const GAPS_SHARE = 0.1;

/** The left edge and the width of a bar, in percent. */
export interface Bar {
  left: number;
  width: number;
}

/** Maps times to places. Long gaps between work are drawn short, or a night's wait would flatten every bar. */
export class Axis {
  readonly gaps: [startMs: number, endMs: number][] = [];
  readonly firstMs: number;
  readonly lastMs: number;
  #points: { atMs: number; offset: number }[];

  /** A call that has not ended reaches to `nowMs`. */
  constructor(
    rows: Row[],
    private readonly nowMs: number,
  ) {
    const work = rows.map((row) => [row.startMs, isWork(row) ? this.endOf(row) : row.startMs] as const);
    this.lastMs = rows.reduce((last, row) => Math.max(last, this.endOf(row)), 0);
    work.push([this.lastMs, this.lastMs]);
    work.sort(([one], [other]) => one - other);
    this.firstMs = work[0]?.[0] ?? 0;

    let reached = this.firstMs;
    for (const [start, end] of work) {
      if (start - reached > LONG_GAP_MS) this.gaps.push([reached, start]);
      reached = Math.max(reached, end);
    }
    const toScale = Math.max(
      1,
      this.gaps.reduce((rest, [start, end]) => rest - (end - start), reached - this.firstMs),
    );
    let point = { atMs: this.firstMs, offset: 0 };
    this.#points = [point];
    const extend = (atMs: number, widest = Number.POSITIVE_INFINITY) => {
      point = { atMs, offset: point.offset + Math.min(atMs - point.atMs, widest) };
      this.#points.push(point);
    };
    for (const [start, end] of this.gaps) {
      extend(start);
      extend(end, (toScale * GAPS_SHARE) / this.gaps.length);
    }
    extend(reached + 1);
  }

  endOf({ call, startMs }: Row): number {
    if (!call) return startMs;
    return hasEnded(call) ? startMs + call.duration_ms : Math.max(startMs, this.nowMs);
  }

  bar(startMs: number, endMs: number): Bar {
    const left = this.#percent(startMs);
    return { left, width: this.#percent(endMs) - left };
  }

  #percent(atMs: number): number {
    const index = this.#points.findIndex((point) => point.atMs > atMs);
    const [from, to, last] = [this.#points[index - 1], this.#points[index], this.#points.at(-1)];
    if (!from || !to || !last) return index === 0 ? 0 : 100;
    return (
      (100 * (from.offset + ((to.offset - from.offset) * (atMs - from.atMs)) / (to.atMs - from.atMs))) / last.offset
    );
  }
}

function isWork({ call, hasChildren }: Row): boolean {
  return call !== undefined && !hasChildren && !WAITS.has(call.function) && !["held", "in_doubt"].includes(call.state);
}
