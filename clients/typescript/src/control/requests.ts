/** Turns the arguments of a `Client`'s methods into the daemon's requests, and refuses those that cannot be sent. */

import { randomUUID } from "node:crypto";
import { encode } from "../codec/values.js";
import { refuseUnknown } from "../effects/options.js";
import { InvalidCall } from "../errors.js";
import { Status } from "../gen/chidori_proto/v1/runs_pb.js";
import type { Connection } from "../hosting/connection.js";
import { type Labels, labelsOf, type RunOptions, startRequest, textOf } from "../hosting/start-request.js";
import type { RunStatus, Wait } from "./runs.js";

/** The options of `Client.start`. */
export interface StartOptions extends RunOptions {
  /** The `[queues.NAME]` of the daemon's config in which the run waits for its turn. */
  queue?: string;
  /** Whom the run is for, such as a customer. Keys take turns, and the queue may limit each. */
  key?: string | number;
  /** Runs with a higher one go first. From -1,000 to 1,000. */
  priority?: number;
  /** The run starts no sooner than this long from now. */
  afterMs?: number;
  /** Only workers of this version may take the run. */
  version?: string;
}

/** The run that a signal or an ask starts if there is none yet. */
export interface NewRun extends Omit<StartOptions, "id"> {
  agent: string;
  input?: unknown;
}

/** Chooses the runs that meet every condition that is given. */
export interface RunFilter {
  /** The run has all of these labels. */
  labels?: Labels;
  agent?: string;
  /** The run has this status, or one of these. */
  status?: RunStatus | readonly RunStatus[];
  /** The run was started at this time or later. */
  since?: Date;
}

/** The options of `Client.signal`. */
export interface SignalOptions {
  /** An idempotency key. Of several signals with the same one, only the first is delivered. */
  key?: string;
  /** The person for whom the signal is sent, as `by` is for `approve`. */
  sender?: string;
}

/** A request that waits for a person: its `Wait`, or a run's id with the request's seq. */
export type WaitRef = Pick<Wait, "runId" | "seq"> & { occurrence?: number; since?: Date | string };

export async function queuedStartRequest(connection: Connection, agent: string, input: unknown, given: StartOptions) {
  const { queue, key, priority = 0, afterMs = 0, version, ...options } = given;
  if (!Number.isInteger(priority) || Math.abs(priority) >= 2 ** 31) {
    throw new InvalidCall("priority must be a whole number from -1,000 to 1,000");
  }
  const place = { queueName: queue, key: key === undefined ? "" : textOf(key, "key"), priority };
  const delayMs = wholeNumber(Math.ceil(afterMs), "afterMs");
  return { ...(await startRequest(connection, input, options)), ...place, delayMs, agent, queue: true, version };
}

/** Returns the fields of a signal or an ask. It always gets a key, since it is sent again if the daemon restarts. */
export function signalRequest(runId: string, name: string, payload: unknown, options: SignalOptions) {
  const { key, sender, ...others } = options;
  refuseUnknown(others);
  return { runId, name, payload: encode(payload, "payload"), key: key || randomUUID(), sender };
}

export function filterOf({ labels, agent, status = [], since, ...others }: RunFilter) {
  refuseUnknown(others);
  const statuses = [status].flat().map((name) => {
    const found = Status[String(name).toUpperCase() as keyof typeof Status];
    if (!found) throw new InvalidCall(`${name} is not a status`);
    return found;
  });
  if (since !== undefined && !(since instanceof Date && Number.isFinite(since.getTime()))) {
    throw new InvalidCall("since must be a valid Date");
  }
  return { labels: labelsOf(labels), agent, statuses, createdSinceMs: since && BigInt(Math.max(1, since.getTime())) };
}

/** Returns the fields by which a request names the wait that it ends. */
export function naming(wait: WaitRef) {
  if (typeof wait?.runId !== "string" || !wait.seq) {
    throw new InvalidCall("give a Wait that has a seq, or { runId, seq }; a stuck run has no request to decide");
  }
  // A `Wait` that has been through JSON has its time as text.
  const sinceAtMs = wait.since ? wholeNumber(new Date(wait.since).getTime(), "since") : undefined;
  return { runId: wait.runId, seq: wholeNumber(wait.seq, "seq"), occurrence: wait.occurrence, sinceAtMs };
}

export function wholeNumber(value: number, name: string): bigint {
  if (!Number.isSafeInteger(value) || value < 0) throw new InvalidCall(`${name} must be a whole number, 0 or more`);
  return BigInt(value);
}
