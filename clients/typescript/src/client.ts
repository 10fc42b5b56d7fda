/** The `Client`, which starts and steers runs, and executes agents in the user's own process. */

import { Sites } from "./codec/sites.js";
import { RunControl } from "./control/control.js";
import { refuseUnknown } from "./effects/options.js";
import { InvalidCall } from "./errors.js";
import { capture, mainFile } from "./files/sources.js";
import { Runs } from "./gen/chidori_proto/v1/runs_pb.js";
import { askingForLease, Connection } from "./hosting/connection.js";
import { laxByDefault, type RunOptions, startRequest } from "./hosting/start-request.js";
import { Worker } from "./hosting/worker.js";
import { Daemon } from "./net/daemon.js";
import { outsideRuns } from "./runtime/activity.js";
import type { Main } from "./runtime/driver.js";

/** The options of `Client.serve`. */
export interface ServeOptions {
  /** The version of the agents' code, `"1"` by default. A run stays with the version that first took it. */
  version?: string;
  /** How many runs may execute at once, 16 by default. A run that only waits does not count. */
  concurrency?: number;
  /** How long runs may take to finish once the worker is stopping, 30,000 by default. */
  drainMs?: number;
  /** Stops the worker when it aborts. Without one, SIGTERM does. */
  signal?: AbortSignal;
}

/**
 * A connection to the daemon, for starting and steering runs, and for executing any number of agents at once in this process.
 *
 * It connects on first use, and reconnects after a restart of the daemon. An idle client keeps no process alive.
 *
 * @example
 * const client = new Client();
 * const output = await client.run(main, { topic: "tides" }, { id: "order-17" });
 * await client.close();
 */
export class Client extends RunControl {
  #daemon: Daemon;
  #connection?: Promise<Connection>;
  #main = mainFile();
  #sites = new Sites(this.#main.root);
  // The source is read once. The files may change later, but the code that this process has loaded does not.
  #source = this.#main.entry ? capture(this.#main.entry, this.#main.root) : undefined;

  /**
   * `address` defaults to `CHIDORI_ADDR`, and else to the per-user daemon, which is started if need be. `token`
   * defaults to `CHIDORI_TOKEN`, and else to the per-user daemon's own token.
   */
  constructor({ address, token, ...others }: { address?: string; token?: string } = {}) {
    super(() => this.#connect());
    refuseUnknown(others);
    this.#daemon = new Daemon(address, token);
  }

  /**
   * Runs `main(input)` to its end in this process. Returns its output, or throws its error.
   *
   * Given the `id` of an unfinished run, it resumes that run. Given that of a finished run, it returns the recorded
   * outcome and runs nothing, unless the run failed and `retryFailed` is set.
   *
   * @throws {Conflict} If the id belongs to a run with other input.
   * @throws {LeaseHeld} If another process is executing the run.
   */
  async run<I, O>(main: Main<I, O>, input?: I, options: RunOptions = {}): Promise<O> {
    requireAgent(main);
    const connection = await this.#connect();
    const request = await startRequest(connection, input, options);
    const attached = { ...request, agent: main.name || "main", source: this.#source, ...askingForLease() };
    const { token } = await connection.request(Runs.method.start, attached);
    return (await connection.execute(main, request.id, token, this.#sites)) as O;
  }

  /**
   * Runs `main` against a finished run's journal. No call is live, and nothing is written.
   *
   * @throws {Diverged} Unless `main` makes the recorded calls and ends in the same way.
   */
  async replay<I, O>(main: Main<I, O>, id: string, { lax = laxByDefault() } = {}): Promise<O> {
    requireAgent(main);
    const connection = await this.#connect();
    const { token } = await connection.request(Runs.method.acquire, { runId: id, replay: true, lax });
    return (await connection.execute(main, id, token, this.#sites)) as O;
  }

  /**
   * Makes this process a worker, which executes the queued runs of `agents`, given by name.
   *
   * On SIGTERM, or when `signal` aborts, it takes no more runs and gives its current ones `drainMs` to finish. It then
   * releases the rest to other workers, and returns.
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

  /** Closes the connection. Runs that are still executing are left interrupted, and can be resumed by their ids. */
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
