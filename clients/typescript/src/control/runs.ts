/** What a `Client` reports about runs, and how it is built from the daemon's messages. */

import { decode } from "../codec/values.js";
import type { Record as CallRecord } from "../gen/chidori_proto/v1/history_pb.js";
import {
  type DeleteResponse,
  type GetResponse,
  type MemoryKey,
  type Run,
  Status,
  type Wait as WaitMessage,
} from "../gen/chidori_proto/v1/runs_pb.js";

/** The status of a run. The last three mean that it has finished. */
export type RunStatus =
  "pending" | "running" | "sleeping" | "paused" | "interrupted" | "diverged" | "completed" | "failed" | "cancelled";

/** Something that a run waits for. Give it to `Client.answer`, `approve`, `deny` or `resolve` to end it. */
export interface Wait {
  /** The run that waits, which may be a child of the run that was asked about. */
  runId: string;
  /** The waiting call. It is 0 for the kind `stuck`. */
  seq: number;
  /** How many times that call has asked for this kind of decision. */
  occurrence: number;
  /**
   * What would end the wait, such as `input`, `approval`, `doubt`, `budget`, `signal` or `timer`. In the inbox, `stuck`
   * stands for a run that cannot go on until someone acts.
   */
  kind: string;
  /** The question, or else a description of the wait. */
  prompt: string;
  /** The answers that a question allows, or the names of the awaited signals. */
  choices: string[];
  /** A question's default answer. */
  default: string | null;
  /** A question's details, or a call's arguments as text that is safe to show to a person. */
  details: string | null;
  /** For an approval, the call's name in policy rules, such as `tool:refund`. */
  target: string | null;
  /** For an approval, the call's arguments. If they are too long for a list, this is null, and `get` has them. */
  args: Record<string, unknown> | null;
  /** For a call in doubt, the key that the other service was given. */
  idempotencyKey: string | null;
  /** The labels of the run. */
  labels: Record<string, string>;
  since: Date;
  /** When the wait ends by itself, if ever. */
  deadline: Date | null;
}

/** A run's state at one moment. */
export interface RunInfo {
  id: string;
  agent: string;
  status: RunStatus;
  isFinished: boolean;
  /** Why the run has this status, where no other field says. */
  reason: string | null;
  /** Why the run cannot go on until someone acts, as when it has diverged. Its signals are kept meanwhile. */
  stuck: string | null;
  /** What keeps a run that has work to do from starting, such as `concurrency` or `per_key`. */
  heldBy: string | null;
  /** What the run waits for. `Client.list` leaves this empty. */
  waits: Wait[];
  /** The message of the error that a failed run ended with. */
  error: string | null;
  labels: Record<string, string>;
  queue: string | null;
  key: string | null;
  priority: number;
  /** The version of the workers that run it. */
  version: string | null;
  model: string | null;
  calls: number;
  /** What the run and its children have spent, or null if a model's price is unknown. */
  costUsd: number | null;
  createdAt: Date;
  updatedAt: Date;
  /** For a branch, a sub-agent or an actor, the run that started it. */
  parentId: string | null;
  /** For a fork, the id of its origin. */
  forkedFrom: string | null;
}

/** All that `Client.get` tells of a run. */
export interface RunDetails<O = unknown> extends RunInfo {
  input: unknown;
  /** What a completed run returned. */
  output: O | null;
  /** Problems that the output alone would hide, such as a reply that was cut off. */
  warnings: string[];
  /** Give this to `Client.watch` as `since`, to see only what happens from now on. */
  position: number;
}

/** Runs, newest first. If a `limit` cut the list short, give `nextPage` to `Client.list` as `page` for the rest. */
export type RunList = RunInfo[] & { readonly nextPage: number | undefined };

/** Says that a signal is on disk. */
export interface SignalReceipt {
  /** The run, just after the signal reached it. */
  run: RunInfo;
  /** The key had been used before, so this signal was dropped. */
  duplicate: boolean;
  /** The run was started for this signal. */
  started: boolean;
}

/** What `Client.delete` did, or would do in a dry run. */
export interface Deletion {
  /** The ids of the top-level runs that were deleted. */
  runs: string[];
  /** The ids of the runs that were unfinished, and so were cancelled first. */
  cancelled: string[];
  /** By its id, why each other run that matched was not deleted. */
  kept: Record<string, string>;
  /** The names of the schedules that were removed. */
  schedules: string[];
  /** The keys of memory that were deleted. */
  memory: { namespace: string; key: string }[];
  /** The keys that were kept, because runs with other labels have updated them too. */
  sharedMemory: { namespace: string; key: string }[];
  /** A sentence for each place that still holds deleted bytes, though it should not. */
  problems: string[];
}

/** A piece of what the call `seq` streams. After a `reset`, discard that call's earlier pieces: it starts again. */
export interface DeltaEvent {
  kind: "text" | "reasoning" | "tool_call" | "stdout" | "stderr" | "reset";
  seq: number;
  text: string;
  position: number;
}

/** A call has begun, has ended, or has come to need a person. */
export interface CallEvent {
  kind: "call";
  seq: number;
  /** What was called, such as `prompt`, `tool` or `reply`. */
  function: string;
  state: "open" | "held" | "in_doubt" | "completed" | "failed" | "cancelled";
  /** A few words that tell the call from others, such as a tool's name. */
  label: string;
  args: Record<string, unknown>;
  /** The result of a completed call. */
  result: unknown;
  /** The message of a failed call's error. */
  error: string | null;
  /** Who approved the call, if it needed that. */
  approvedBy: string | null;
  position: number;
}

/** The run's status has changed, or what it waits for. */
export interface StatusEvent {
  kind: "status";
  run: RunInfo;
  position: number;
}

/** What `Client.watch` yields. A watch that is given an event's `position` as `since` misses nothing after it. */
export type RunEvent = DeltaEvent | CallEvent | StatusEvent;

export const ENDED = ["completed", "failed", "cancelled"];
const ENDED_BY_A_PERSON = ["input", "approval", "doubt", "budget"];
const LATEST_MS = 8.64e15; // A wait may have a deadline that a Date cannot hold.

export function runInfo(run: Run | undefined): RunInfo {
  if (!run) throw new TypeError("the daemon's answer has no run");
  const status = Status[run.status].toLowerCase() as RunStatus;
  const isPriced = run.spend.every((each) => !each.unpricedRequests);
  return {
    id: run.id,
    agent: run.agent,
    status,
    isFinished: ENDED.includes(status),
    reason: run.reason || null,
    stuck: run.stuck?.reason || null,
    heldBy: run.heldBy || null,
    waits: run.waits.map((wait) => waitOf(run, wait)),
    error: run.failure?.message ?? null,
    labels: { ...run.labels },
    queue: run.queueName || null,
    key: run.key || null,
    priority: run.priority,
    version: run.version || null,
    model: run.model || null,
    calls: Number(run.calls),
    costUsd: isPriced ? run.spend.reduce((sum, each) => sum + each.costUsd, 0) : null,
    createdAt: dateOf(run.createdAtMs),
    updatedAt: dateOf(run.updatedAtMs),
    parentId: run.parent?.runId ?? null,
    forkedFrom: run.origin?.runId ?? null,
  };
}

export function runDetails<O>(found: GetResponse): RunDetails<O> {
  return {
    ...runInfo(found.run),
    input: decode(found.input),
    output: decode<O | null>(found.output),
    warnings: found.warnings.map((warning) => warning.message),
    position: Number(found.nextPosition),
  };
}

/** Returns what a run needs from a person. */
export function inboxItems(run: Run): Wait[] {
  const waits = run.waits.filter((wait) => ENDED_BY_A_PERSON.includes(wait.kind)).map((wait) => waitOf(run, wait));
  if (run.stuck) waits.push(waitOf(run, { kind: "stuck", prompt: run.stuck.reason, sinceAtMs: run.updatedAtMs }));
  return waits;
}

export function deletion(done: DeleteResponse): Deletion {
  const { deleted, cancelled, kept, schedules, memory, sharedMemory, problems } = done;
  const plain = ({ namespace, key }: MemoryKey) => ({ namespace, key });
  const keys = { memory: memory.map(plain), sharedMemory: sharedMemory.map(plain) };
  return { runs: deleted, cancelled, kept: { ...kept }, schedules, ...keys, problems };
}

export function callEvent(record: CallRecord, position: number): CallEvent {
  return {
    kind: "call",
    seq: Number(record.seq),
    function: record.function,
    state: record.state as CallEvent["state"],
    label: record.label,
    args: decode(record.args),
    result: decode(record.result),
    error: record.failure?.message ?? null,
    approvedBy: record.approvedBy || null,
    position,
  };
}

function waitOf(run: Run, wait: Partial<WaitMessage> & Pick<WaitMessage, "kind" | "prompt" | "sinceAtMs">): Wait {
  return {
    runId: wait.runId || run.id,
    seq: Number(wait.seq ?? 0),
    occurrence: wait.occurrence || 1,
    kind: wait.kind,
    prompt: wait.prompt,
    choices: wait.choices ?? [],
    default: wait.defaultAnswer ?? null,
    details: wait.details || null,
    target: wait.target || null,
    args: wait.kind === "approval" ? heldArgs(wait.target ?? "", wait.details ?? "") : null,
    idempotencyKey: wait.idempotencyKey || null,
    labels: { ...run.labels },
    since: dateOf(wait.sinceAtMs),
    deadline: wait.deadlineAtMs ? dateOf(wait.deadlineAtMs) : null,
  };
}

function heldArgs(target: string, details: string): Record<string, unknown> | null {
  let call: { args?: unknown; defaults?: object };
  try {
    call = decode(Buffer.from(details));
  } catch {
    return null; // The details were cut off.
  }
  const hasNamedArgs = typeof call.args === "object" && !Array.isArray(call.args);
  return target.startsWith("tool:") && hasNamedArgs ? { ...call.defaults, ...(call.args as object) } : call;
}

function dateOf(ms: bigint): Date {
  return new Date(Math.min(Number(ms), LATEST_MS));
}
