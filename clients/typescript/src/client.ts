/** Attached runs and workers: agents that run in the caller's own process. */

import { randomUUID } from "node:crypto";
import { Sites } from "./codec/sites.js";
import { encode } from "./codec/values.js";
import { refuseUnknown } from "./effects/options.js";
import { InvalidCall } from "./errors.js";
import { capture, mainFile } from "./files/sources.js";
import { Runs } from "./gen/chidori_proto/v1/runs_pb.js";
import { Connection, thisProcess } from "./hosting/connection.js";
import { laxByDefault, type RunOptions, startRequest } from "./hosting/start-request.js";
import { Worker } from "./hosting/worker.js";
import { Daemon } from "./net/daemon.js";
import { outsideRuns } from "./runtime/activity.js";
import type { Main } from "./runtime/driver.js";

export interface ServeOptions {
  /** A run stays with the version that first took it. `"1"` by default. */
  version?: string;
  /** 16 by default. */
  concurrency?: number;
  /** 30,000 by default. */
  drainMs?: number;
  /** Drain when this aborts, in place of on SIGTERM. */
  signal?: AbortSignal;
}

/** Runs agents in this process, any number at once, over one connection. An unused one keeps no process alive. */
export class Client {
  #daemon: Daemon;
  #connection?: Promise<Connection>;
  #main = mainFile();
  #sites = new Sites(this.#main.root);
  // Read once: the files may change, but the code that this process has loaded does not.
  #source = this.#main.entry ? capture(this.#main.entry, this.#main.root) : undefined;

  /**
   * `address` defaults to `CHIDORI_ADDR`, and else to a per-user daemon that is started on demand.
   * `token` defaults to `CHIDORI_TOKEN`, and else to that daemon's own.
   */
  constructor({ address, token, ...others }: { address?: string; token?: string } = {}) {
    refuseUnknown(others);
    this.#daemon = new Daemon(address, token);
  }

  /**
   * Run `main(input)` to its end and give its output, or throw its error.
   *
   * With the `id` of an unfinished run, this resumes it. With that of a finished one, it gives the recorded end
   * and runs nothing, unless the run failed and `retryFailed` is set.
   */
  async run<I, O>(main: Main<I, O>, input?: I, options: RunOptions = {}): Promise<O> {
    requireAgent(main);
    const connection = await this.#connect();
    const request = await startRequest(connection, input, options);
    const attached = { ...request, agent: main.name || "main", source: this.#source, attach: thisProcess() };
    const { token } = await connection.ask(Runs.method.start, attached);
    return (await connection.attend(main, request.id, token, this.#sites)) as O;
  }

  /** Run `main` against a finished run's journal. Throws `Diverged` unless it makes the same calls and ends the same. */
  async replay<I, O>(main: Main<I, O>, id: string, { lax = laxByDefault() } = {}): Promise<O> {
    requireAgent(main);
    const connection = await this.#connect();
    const { token } = await connection.ask(Runs.method.acquire, { runId: id, replay: true, lax });
    return (await connection.attend(main, id, token, this.#sites)) as O;
  }

  /** Queue a run for the workers of `agent`, and give its id. An id that exists starts nothing. */
  async start(
    agent: string,
    input?: unknown,
    { version, ...options }: RunOptions & { version?: string } = {},
  ): Promise<string> {
    const connection = await this.#connect();
    const request = await startRequest(connection, input, options);
    await connection.ask(Runs.method.start, { ...request, agent, queue: true, version });
    return request.id;
  }

  /** Wait for a run's end, through any pause. Gives its output, or throws its error. */
  async result<O = unknown>(id: string): Promise<O> {
    return (await (await this.#connect()).result(id)) as O;
  }

  /** Put a signal into a run's mailbox. Of several with one `key`, only the first is delivered. */
  async signal(id: string, name: string, payload?: unknown, { key }: { key?: string } = {}): Promise<void> {
    // It always has a key, since it is sent again if the daemon restarts meanwhile.
    const request = { runId: id, name, payload: encode(payload, "payload"), key: key || randomUUID() };
    await (await this.#connect()).ask(Runs.method.signal, request);
  }

  /**
   * Run the queued runs of these agents. On SIGTERM it takes no more, gives its runs `drainMs` to end, lets go of
   * the rest, and returns.
   */
  async serve(agents: Record<string, Main>, options: ServeOptions = {}): Promise<void> {
    const { version = "1", concurrency = 16, drainMs = 30_000, signal, ...others } = options;
    refuseUnknown(others);
    Object.values(agents).forEach(requireAgent);
    if (!Number.isInteger(concurrency) || concurrency < 1) throw new InvalidCall("concurrency must be at least 1");
    if ((process.env.CHIDORI_POLICY || "trusted") !== "trusted") {
      throw new InvalidCall(
        "a worker cannot apply CHIDORI_POLICY, since each run comes with its own policy; " +
          "unset it here, and give the policy where runs are started, or as the daemon's policy.ceiling",
      );
    }
    const worker = new Worker(await this.#connect(), agents, this.#sites);
    if (signal?.aborted) return;
    if (signal) signal.addEventListener("abort", worker.drain);
    else process.on("SIGTERM", worker.drain);
    try {
      await worker.serve(String(version), concurrency, drainMs);
    } finally {
      signal?.removeEventListener("abort", worker.drain);
      process.off("SIGTERM", worker.drain);
    }
  }

  /** Runs that are still going are left interrupted, to be resumed by their ids. */
  async close(): Promise<void> {
    const connecting = this.#connection;
    this.#connection = undefined;
    await (await connecting?.catch(() => {}))?.close();
  }

  #connect(): Promise<Connection> {
    this.#connection ??= outsideRuns(async () => {
      try {
        return new Connection(this.#daemon, await this.#daemon.address());
      } catch (error) {
        this.#connection = undefined;
        throw error;
      }
    });
    return this.#connection;
  }
}

function requireAgent(main: unknown): void {
  if (typeof main !== "function") throw new InvalidCall("an agent must be a function: pass main, not main()");
}
