/** A worker, which executes queued runs inside a long-lived process. */

import { setTimeout as delay } from "node:timers/promises";
import type { Sites } from "../codec/sites.js";
import { Runs, type ServeRequestSchema, type ServeResponse } from "../gen/chidori_proto/v1/runs_pb.js";
import type { Rpc } from "../net/channel.js";
import { drive, type Main } from "../runtime/driver.js";
import type { Session } from "../runtime/session.js";
import { type Connection, thisProcess } from "./connection.js";

const POLL_MS = 20;

/** Tells the daemon how many runs it has room for, and executes each run whose lease the daemon then sends. */
export class Worker {
  #running = new Set<Session>();
  #stream?: Rpc<typeof ServeRequestSchema>;
  #isDraining = false;

  constructor(
    private readonly connection: Connection,
    private readonly agents: Record<string, Main>,
    private readonly sites: Sites,
  ) {}

  /** Stops taking runs. `serve` returns once the current ones have finished or been released. */
  readonly drain = (): void => {
    this.#isDraining = true;
    this.#stream?.end();
    this.#stream = undefined;
  };

  async serve(version: string, concurrency: number, drainMs: number): Promise<void> {
    try {
      while (!this.#isDraining) {
        const stream = this.connection.channel.open(Runs.method.serve, (lease) => void this.#execute(lease));
        const room = Math.max(concurrency - this.#running.size, 0);
        stream.write({ agents: Object.keys(this.agents), version, owner: thisProcess(), room });
        this.#stream = stream;
        const error = await stream.ended;
        this.#stream = undefined;
        if (this.connection.channel.isClosed) return;
        if (!this.#isDraining) await this.connection.awaitDaemon(error);
      }
      for (const deadline = performance.now() + drainMs; this.#running.size; await delay(POLL_MS)) {
        if (performance.now() < deadline) continue;
        // Releasing a run during a tool would put that tool in doubt.
        for (const session of this.#running) if (!session.hasOpenTool) session.release();
      }
    } finally {
      for (const session of this.#running) session.release();
    }
  }

  async #execute({ agent, token }: ServeResponse): Promise<void> {
    const { link } = this.connection;
    const session = link.open(token, this.sites);
    this.#running.add(session);
    await drive(session, this.agents[agent] as Main).catch(() => {}); // The daemon has the outcome.
    await link.release(session);
    this.#running.delete(session);
    this.#stream?.write({ room: 1 });
  }
}
