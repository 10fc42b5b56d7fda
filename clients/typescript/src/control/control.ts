/** The half of `Client` that a back end uses: starting runs for workers, following them and steering them. */

import { decode, encode } from "../codec/values.js";
import { refuseUnknown } from "../effects/options.js";
import { Conflict, InvalidCall } from "../errors.js";
import { type Run, Runs } from "../gen/chidori_proto/v1/runs_pb.js";
import type { Connection } from "../hosting/connection.js";
import { newId, providerVariables } from "../hosting/start-request.js";
import { awaitReply, watch } from "./following.js";
import {
  filterOf,
  type NewRun,
  naming,
  queuedStartRequest,
  type RunFilter,
  type SignalOptions,
  type StartOptions,
  signalRequest,
  type WaitRef,
  wholeNumber,
} from "./requests.js";
import {
  type Deletion,
  deletion,
  inboxItems,
  type RunDetails,
  type RunEvent,
  type RunInfo,
  type RunList,
  runDetails,
  runInfo,
  type SignalReceipt,
  type Wait,
} from "./runs.js";

/** The options of `Client.ask`. Asking again with the same `key` sends nothing, and returns the same reply. */
export interface AskOptions extends SignalOptions {
  /** How long to wait for the reply. By default there is no limit. */
  timeoutMs?: number;
  /** The run to start if there is none, as for `signalWithStart`. */
  start?: NewRun;
  /** Stops the waiting when it aborts. The run keeps the ask. */
  signal?: AbortSignal;
}

/** The options of `Client.fork`. */
export interface ForkOptions {
  /** The seq of the first call to make anew. By default the fork shares no call. */
  at?: number;
  /** The fork's id, random by default. */
  newId?: string;
  /** The model for that call, and the fork's default. */
  model?: string;
  /** The result that the call at `at` gets without running. */
  result?: unknown;
  /** Later calls that are unchanged take their recorded results. */
  reuse?: boolean;
}

/** The options of `Client.delete`. */
export interface DeleteOptions {
  /** Deletes unfinished runs too. They get no time to clean up. */
  force?: boolean;
  /** Only reports what would be deleted. */
  dryRun?: boolean;
  /** Rewrites the store's file without the deleted bytes. By default that is done for a filter with `labels`. */
  compact?: boolean;
}

/** The options of `Client.watch`. */
export interface WatchOptions {
  /** The `position` of an event or of `get`. By default the watch begins with the run's first call. */
  since?: number;
  /** Reports only the calls of these functions, such as `["prompt", "tool"]`. */
  functions?: readonly string[];
  /** Ends the watch, with the signal's reason, when it aborts. */
  signal?: AbortSignal;
}

const PAGE_RUNS = 1000;
const SLOW_REPLY_MS = 5000;

/**
 * Acts on runs by their ids. A method that changes a run returns once the change is on disk.
 *
 * Each method may throw `NotFound`, `WrongState`, `InvalidCall`, `Unauthenticated`, `Forbidden` or `DaemonUnavailable`.
 */
export class RunControl {
  readonly #connect: () => Promise<Connection>;

  constructor(connect: () => Promise<Connection>) {
    this.#connect = connect;
  }

  /**
   * Starts a deployed agent, or one that workers serve, and returns the run's id. An id that exists starts nothing.
   *
   * @throws {Busy} If the queue is full, or rejects a run of this key for now.
   * @throws {Conflict} If the id belongs to a run with another agent or other input.
   */
  async start(agent: string, input?: unknown, options: StartOptions = {}): Promise<string> {
    const connection = await this.#connect();
    const request = await queuedStartRequest(connection, agent, input, options);
    await connection.request(Runs.method.start, request);
    return request.id;
  }

  /** Starts a run that shares the calls of the run `id` before the seq `at`, and returns the new run's id. */
  async fork(id: string, options: ForkOptions = {}): Promise<string> {
    const { at, newId: givenId, model, result, reuse, ...others } = options;
    refuseUnknown(others);
    if (result !== undefined && !at) throw new InvalidCall("result needs at, the seq of the call that gets it");
    const request = {
      runId: id,
      atSeq: wholeNumber(at ?? 0, "at"),
      id: givenId || newId(),
      model,
      reuse,
      result: result === undefined ? undefined : encode(result, "result"),
      callerVariables: providerVariables(),
    };
    try {
      await (await this.#connect()).request(Runs.method.fork, request);
    } catch (error) {
      // Only a retry of this very request can have taken a random id.
      if (givenId || !(error instanceof Conflict)) throw error;
    }
    return request.id;
  }

  /** Returns a run's state, with its input, its output and what it waits for. */
  async get<O = unknown>(id: string): Promise<RunDetails<O>> {
    return runDetails(await (await this.#connect()).request(Runs.method.get, { runId: id }));
  }

  /** Returns the runs that match, newest first: all of them, or at most `limit`. Children are left out. */
  async list(options: RunFilter & { limit?: number; page?: number } = {}): Promise<RunList> {
    const { limit = Number.MAX_SAFE_INTEGER, page = 0, ...conditions } = options;
    if (!wholeNumber(limit, "limit")) throw new InvalidCall("limit must be at least 1");
    const [connection, filter] = [await this.#connect(), filterOf(conditions)];
    const found: RunInfo[] = [];
    let pageToken = wholeNumber(page, "page");
    do {
      const pageSize = Math.min(limit - found.length, PAGE_RUNS);
      const response = await connection.request(Runs.method.list, { filter, pageSize, pageToken });
      found.push(...response.runs.map(runInfo));
      pageToken = response.nextPageToken;
    } while (pageToken && found.length < limit);
    return Object.defineProperty(found, "nextPage", { value: Number(pageToken) || undefined }) as RunList;
  }

  /** Returns what needs a person, oldest first: questions, approvals, calls in doubt, budgets and stuck runs. */
  async inbox(conditions: RunFilter = {}): Promise<Wait[]> {
    const connection = await this.#connect();
    const request = { filter: filterOf(conditions), waitingForPerson: true, pageSize: PAGE_RUNS, pageToken: 0n };
    const found: Wait[] = [];
    do {
      const response = await connection.request(Runs.method.list, request);
      found.push(...response.runs.flatMap(inboxItems));
      request.pageToken = response.nextPageToken;
    } while (request.pageToken);
    return found.sort((one, other) => one.since.getTime() - other.since.getTime());
  }

  /**
   * Yields a run's streamed text, calls and statuses, with those of its children, until it has finished.
   *
   * The watch rejoins by itself if the daemon restarts. A reply that was being streamed then gets a `reset` event, and
   * comes again from its start.
   */
  async *watch(id: string, options: WatchOptions = {}): AsyncGenerator<RunEvent, void> {
    const { since = 1, functions = [], signal, ...others } = options;
    refuseUnknown(others);
    if (!wholeNumber(since, "since")) throw new InvalidCall("since must be the position of an event, at least 1");
    yield* watch(await this.#connect(), id, since, [functions].flat(), signal);
  }

  /** Waits for a run to finish, through any pause. Returns its output, or throws its error. */
  async result<O = unknown>(id: string): Promise<O> {
    return (await (await this.#connect()).result(id)) as O;
  }

  /** Puts a signal into a run's mailbox. Of several signals with the same `key`, only the first is delivered. */
  async signal(id: string, name: string, payload?: unknown, options: SignalOptions = {}): Promise<SignalReceipt> {
    const request = signalRequest(id, name, payload, options);
    const { run, duplicate } = await (await this.#connect()).request(Runs.method.signal, request);
    return receipt(run, duplicate && !!options.key, false);
  }

  /**
   * Sends a signal as `signal` does. If there is no run `id`, it starts one as `start` says, in the same commit.
   *
   * @throws {Conflict} If the run `id` has another agent. Its input may differ from that of `start`.
   */
  async signalWithStart(
    id: string,
    name: string,
    payload: unknown,
    options: SignalOptions & { start: NewRun },
  ): Promise<SignalReceipt> {
    const { start, ...others } = options ?? {};
    const [connection, value] = [await this.#connect(), signalRequest(id, name, payload, others)];
    const request = { ...(await newRun(connection, id, start)), firstMessage: { case: "signal" as const, value } };
    const { run, duplicateSignal, created } = await connection.request(Runs.method.start, request);
    return receipt(run, duplicateSignal && !!others.key, created);
  }

  /**
   * Sends a run a signal, and returns what the agent gives to that signal's `reply`.
   *
   * @throws {NoReply} If the run ended, or went on with `continueWith`, without replying.
   * @throws {AskTimeout} If the time has passed. The run still has the signal, so ask again with the error's `key`.
   */
  async ask<R = unknown>(id: string, name: string, payload?: unknown, options: AskOptions = {}): Promise<R> {
    const { timeoutMs, start, signal, ...others } = options;
    if (timeoutMs !== undefined) wholeNumber(Math.ceil(timeoutMs), "timeoutMs");
    signal?.throwIfAborted();
    const [connection, value] = [await this.#connect(), signalRequest(id, name, payload, others)];
    if (start) {
      const request = { ...(await newRun(connection, id, start)), firstMessage: { case: "ask" as const, value } };
      await connection.request(Runs.method.start, request);
    }
    // The ask itself reports what is wrong with the connection, so an error of this look is dropped.
    const warning = setTimeout(() => this.get(id).then(warnIfStuck, () => {}), SLOW_REPLY_MS);
    try {
      return decode<R>(await awaitReply(connection, value, timeoutMs, signal));
    } finally {
      clearTimeout(warning);
    }
  }

  /** Answers a question. */
  async answer(wait: WaitRef, text: string): Promise<RunInfo> {
    const request = { ...naming(wait), answer: text };
    return runInfo((await (await this.#connect()).request(Runs.method.answer, request)).run);
  }

  /**
   * Lets a held call run. `by` is the person who decided: with a back end's token, the record reads
   * `ada (via TOKEN_NAME)`. With `always`, the run's other calls of the same target are approved too, now and later.
   */
  async approve(wait: WaitRef, { by, always, ...others }: { by?: string; always?: boolean } = {}): Promise<RunInfo> {
    refuseUnknown(others);
    const request = { ...naming(wait), by, always };
    return runInfo((await (await this.#connect()).request(Runs.method.approve, request)).run);
  }

  /** Fails a held call with `Denied`, whose message has `reason` and `by`. */
  async deny(wait: WaitRef, { by, reason, ...others }: { by?: string; reason?: string } = {}): Promise<RunInfo> {
    refuseUnknown(others);
    const request = { ...naming(wait), deny: true, by, reason };
    return runInfo((await (await this.#connect()).request(Runs.method.approve, request)).run);
  }

  /**
   * Says what became of a call in doubt. It had its effect and gave `result`; or it had none, so `retry` it; or `fail`
   * it with a message.
   */
  async resolve(wait: WaitRef, how: { result: unknown } | { retry: true } | { fail: string }): Promise<RunInfo> {
    const request = { ...naming(wait), resolution: resolutionOf(how) };
    return runInfo((await (await this.#connect()).request(Runs.method.resolve, request)).run);
  }

  /** Holds a run before its next call, until `resume`. */
  async pause(id: string): Promise<RunInfo> {
    return runInfo((await (await this.#connect()).request(Runs.method.pause, { runId: id })).run);
  }

  /**
   * Lets a paused or stopped run go on. With `retryFailed`, a failed run is reopened at the call that made it fail. A
   * new `budgetUsd` or `maxCalls` needs an operator's token.
   */
  async resume(
    id: string,
    options: { retryFailed?: boolean; budgetUsd?: number; maxCalls?: number } = {},
  ): Promise<RunInfo> {
    const { retryFailed, budgetUsd, maxCalls, ...others } = options;
    refuseUnknown(others);
    const terms = { budgetUsd, maxCalls: maxCalls === undefined ? undefined : wholeNumber(maxCalls, "maxCalls") };
    const request = { runId: id, retryFailed, terms, callerVariables: providerVariables() };
    return runInfo((await (await this.#connect()).request(Runs.method.resume, request)).run);
  }

  /** Stops a run for good. It first gets some time to clean up, unless `force` is set. This does not wait. */
  async cancel(id: string, { force, ...others }: { force?: boolean } = {}): Promise<RunInfo> {
    refuseUnknown(others);
    return runInfo((await (await this.#connect()).request(Runs.method.cancel, { runId: id, force })).run);
  }

  /**
   * Deletes the run with this id, or every run that matches a filter. With `labels`, this erases: unfinished runs go
   * too, and so does the memory that was written under those labels.
   */
  async delete(which: string | RunFilter, options: DeleteOptions = {}): Promise<Deletion> {
    const { force, dryRun, compact, ...others } = options;
    refuseUnknown(others);
    const chosen = typeof which === "string" ? { runId: which } : { filter: filterOf(which ?? {}) };
    return deletion(await (await this.#connect()).request(Runs.method.delete, { ...chosen, force, dryRun, compact }));
  }
}

function newRun(connection: Connection, id: string, start: NewRun | undefined) {
  if (!id || !start?.agent) throw new InvalidCall("give the run's id, and start: { agent, input }");
  const { agent, input, ...options } = start;
  return queuedStartRequest(connection, agent, input, { ...options, id });
}

function receipt(message: Run | undefined, duplicate: boolean, started: boolean): SignalReceipt {
  const run = runInfo(message);
  warnIfStuck(run);
  return { run, duplicate, started };
}

function warnIfStuck(run: RunInfo): void {
  if (run.stuck) process.emitWarning(`run ${run.id} keeps the signal, but cannot read it yet: ${run.stuck}`);
}

function resolutionOf(how: { result?: unknown; retry?: boolean; fail?: string }) {
  if (Object.keys(how ?? {}).length === 1) {
    if ("result" in how) return { case: "result" as const, value: encode(how.result, "result") };
    if (how.retry) return { case: "retry" as const, value: true };
    if (how.fail !== undefined) return { case: "fail" as const, value: how.fail };
  }
  throw new InvalidCall("give exactly one of result, retry and fail");
}
