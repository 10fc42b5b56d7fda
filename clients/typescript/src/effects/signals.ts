/** The calls that take signals and reply to them, and the one that waits for another run. */

import { type Caller, withCaller } from "./caller.js";
import { refuseUnknown, seconds } from "./options.js";

/** A named message from the run's mailbox, as `chidori.waitSignal` returns it. */
export interface Signal<T = unknown> {
  name: string;
  payload: T;
  /** Who sent the signal. */
  sender: string;
  /** The id of the sender's ask, or null if the sender expects no reply. */
  readonly replyTo: string | null;
  /** Gives the sender `value`. Returns false if the sender expects no reply, or has had one already. */
  reply(value?: unknown): Promise<boolean>;
}

/** How a run ended, as `chidori.waitRun` returns it. */
export interface RunOutcome<T = unknown> {
  id: string;
  status: "completed" | "failed" | "cancelled";
  /** The run's output, if it completed. */
  output: T | null;
  /** Why the run failed, if it did. */
  error: string | null;
}

type Taken<T> = { name: string; payload: T; sender: string; reply_to?: string };

export async function takeSignal<T>(
  caller: Caller,
  name: "wait_signal" | "poll_signal",
  args: Record<string, unknown>,
  key?: string,
): Promise<Signal<T> | null> {
  const taken = await caller.call<Taken<T> | null>(name, args, key);
  if (!taken) return null;
  const { reply_to: replyTo = null, ...signal } = taken;
  // These are not enumerable, since a signal that an agent puts into a call must keep the form that is on record.
  return Object.defineProperties(signal, {
    replyTo: { value: replyTo },
    reply: { value: (value?: unknown) => reply(replyTo, value) },
  }) as Signal<T>;
}

export function reply(to: string | null, value?: unknown): Promise<boolean> {
  return withCaller((caller) => caller.call("reply", { to: to ?? undefined, value: value ?? undefined }));
}

export function waitRun<T>(id: string, options: { timeoutMs?: number }): Promise<RunOutcome<T>> {
  return withCaller((caller) => {
    const { timeoutMs, ...others } = options;
    refuseUnknown(others);
    return caller.call("wait_run", { id, timeout: seconds(timeoutMs) });
  });
}
