/** Arranges a run's calls as the rows of its timeline: each under its parent, with crashes among them. */

import type { Call, Crash } from "../data/types";

export const RUN_ROW = "run";

/** `id` names the row in an address. A row with neither a call nor a crash stands for the run itself. */
export interface Row {
  id: string;
  depth: number;
  startMs: number;
  call?: Call;
  crash?: Crash;
  hasChildren?: boolean;
}

export function arrange(runId: string, createdMs: number, calls: ReadonlyMap<number, Call>, crashes: Crash[]): Row[] {
  const inside = new Map<number, Call[]>();
  for (const call of [...calls.values()].sort((one, other) => other.seq - one.seq)) {
    // In the view of a child, the parent of its first calls is in another run.
    const parent = call.parent_seq && call.parent_seq < call.seq && calls.has(call.parent_seq) ? call.parent_seq : 0;
    if (!inside.get(parent)?.push(call)) inside.set(parent, [call]);
  }

  // The axis starts at the first call, since the start of a process would take up most of a short run's.
  const first = inside.get(0)?.at(-1);
  const rows: Row[] = [{ id: RUN_ROW, depth: 0, startMs: first ? startOf(first) : createdMs }];
  const stack = (inside.get(0) ?? []).map((call) => ({ call, depth: 0 }));
  for (let next = stack.pop(); next; next = stack.pop()) {
    const { call, depth } = next;
    const children = inside.get(call.seq) ?? [];
    rows.push({ id: String(call.seq), depth, startMs: startOf(call), call, hasChildren: children.length > 0 });
    for (const child of children) stack.push({ call: child, depth: depth + 1 });
  }
  for (const crash of crashes) insert(crash, rows, runId);
  return rows;
}

/** Leave out the rows inside those that are collapsed. */
export function withoutCollapsed(rows: Row[], collapsed: ReadonlySet<string>): Row[] {
  let hiddenBelow = Number.POSITIVE_INFINITY;
  return rows.filter((row) => {
    if (row.depth > hiddenBelow) return false;
    hiddenBelow = collapsed.has(row.id) ? row.depth : Number.POSITIVE_INFINITY;
    return true;
  });
}

// A live run is arranged many times over, and parsing the times would be most of that work.
const starts = new WeakMap<Call, number>();

function startOf(call: Call): number {
  const startMs = starts.get(call) ?? Date.parse(call.timestamp);
  starts.set(call, startMs);
  return startMs;
}

/** Put a crash before the first call that its run began afterwards, or else after that run's last call. */
function insert(crash: Crash, rows: Row[], runId: string): void {
  const startMs = Date.parse(crash.timestamp);
  const isOwn = ({ call }: Row) => call !== undefined && (call.child_id ?? runId) === crash.run_id;
  const [following, last] = [rows.findIndex((row) => isOwn(row) && row.startMs >= startMs), rows.findLastIndex(isOwn)];
  const end = crash.run_id === runId || last < 0 ? rows.length : last + 1;
  const depth = rows[following < 0 ? rows.findIndex(isOwn) : following]?.depth ?? 0;
  rows.splice(following < 0 ? end : following, 0, {
    id: `crash-${crash.run_id}-${crash.epoch}`,
    depth,
    startMs,
    crash,
  });
}
