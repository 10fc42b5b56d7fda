/** A client's connection to the daemon: single requests, watches, and the runs that execute over it. */

import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as delay } from "node:timers/promises";
import type { DescMessage, MessageInitShape, MessageShape } from "@bufbuild/protobuf";
import { toError } from "../codec/failures.js";
import type { Sites } from "../codec/sites.js";
import { decode } from "../codec/values.js";
import { DaemonUnavailable, Diverged, LeaseHeld, LeaseLost, RunCancelled } from "../errors.js";
import type { Failure } from "../gen/chidori_proto/v1/common_pb.js";
import { History } from "../gen/chidori_proto/v1/history_pb.js";
import { type Run, Runs, Status } from "../gen/chidori_proto/v1/runs_pb.js";
import { Channel, type Method } from "../net/channel.js";
import type { Daemon } from "../net/daemon.js";
import { outsideRuns } from "../runtime/activity.js";
import { drive, type Main } from "../runtime/driver.js";
import { Link } from "../runtime/link.js";

const RETRIES = 20; // These are for an address that has never answered, and so may be wrong.
const RETRY_MS = 100;
const LONGEST_OUTAGE_MS = 30_000;
const FAILS_AT_ONCE_MS = 2000; // A request that has lasted longer had reached the daemon.

/** Describes this process, as the owner of a lease. */
export function thisProcess() {
  return { host: hostname(), pid: process.pid, workingFolder: process.cwd() };
}

/** The fields with which a start leases its run to this process. With the secret, a retry gets the same lease. */
export function askingForLease() {
  return { attach: thisProcess(), leaseSecret: randomBytes(24).toString("hex") };
}

/** Owns one channel and one link. Its requests wait out a restart of the daemon, or a failover. */
export class Connection {
  readonly channel: Channel;
  readonly link: Link;

  constructor(
    private readonly daemon: Daemon,
    address: string,
  ) {
    this.channel = outsideRuns(() => new Channel(address, daemon.token()));
    this.link = new Link(daemon, this.channel);
  }

  async close(): Promise<void> {
    await this.link.close();
    await this.channel.close();
  }

  /** Sends a request and returns the response. The request must be safe to repeat, since it is retried. */
  async request<I extends DescMessage, O extends DescMessage>(
    method: Method<I, O>,
    request: MessageInitShape<I>,
  ): Promise<MessageShape<O>> {
    for (let tries = 1; ; tries++) {
      const answers: MessageShape<O>[] = [];
      const rpc = this.channel.open<I, O>(method, (answer) => answers.push(answer));
      rpc.write(request);
      rpc.end();
      const error = await rpc.ended;
      if (answers[0]) return answers[0];
      if (tries >= this.#mostTries()) throw error;
      await this.awaitDaemon(error);
    }
  }

  /** Prepares to retry an RPC that ended with `error`. Throws that error unless a retry could help. */
  async awaitDaemon(error: Error | undefined): Promise<void> {
    if (!this.channel.token && !this.channel.isClosed) {
      // The per-user daemon writes its token at its first start, which may come after this process's.
      this.channel.token = this.daemon.token();
      if (this.channel.token) return;
    }
    if (error && (!(error instanceof DaemonUnavailable) || this.channel.isClosed)) throw error;
    await delay(RETRY_MS);
    await this.daemon.restartIfCrashed();
  }

  /**
   * Runs `main` under the lease `token`, and returns its output. An empty token means that the run has finished
   * already, and its recorded output is returned.
   */
  async execute(main: Main, runId: string, token: string, sites: Sites): Promise<unknown> {
    if (!token) return this.#recordedOutput(runId);
    // Each `continueWith` brings the token of a further lease.
    for (let lease = token; ; ) {
      const session = this.link.open(lease, sites);
      try {
        const { output, failure, nextToken } = await drive(session, main);
        if (!nextToken) return outputOf(output, failure);
        lease = nextToken;
      } catch (error) {
        if (!(error instanceof LeaseLost && session.finishMessage)) throw error;
        // The daemon may have committed the finish just before it died, so that only its answer was lost.
        return await this.#recordedOutput(runId, error);
      } finally {
        await this.link.release(session);
      }
    }
  }

  /**
   * Calls `isEnough` on each change of the run, until it returns true or the run finishes. The watch outlasts restarts
   * of the daemon. A `background` watch does not keep the process alive.
   */
  async watch(runId: string, isEnough: (run: Run) => boolean, options = { background: false }): Promise<void> {
    for (let tries = 1, isDone = false; ; tries++) {
      const rpc = this.channel.open(
        History.method.watch,
        ({ run }) => {
          tries = 0;
          isDone ||= !!run && isEnough(run);
          if (isDone) rpc.cancel();
        },
        options,
      );
      rpc.write({ runId });
      rpc.end();
      const error = await rpc.ended;
      if (!error || isDone) return;
      if (tries >= this.#mostTries()) throw error;
      await this.awaitDaemon(error);
    }
  }

  /** Waits until the run has finished or diverged. Returns its output, or throws its error. */
  async result(runId: string): Promise<unknown> {
    await this.watch(runId, (run) => run.status === Status.DIVERGED);
    return this.#recordedOutput(runId);
  }

  #mostTries(): number {
    const { namedAddress } = this.daemon;
    const mayFailOver = namedAddress.includes(",") || (namedAddress && this.channel.hasAnswered);
    return mayFailOver ? LONGEST_OUTAGE_MS / RETRY_MS : RETRIES;
  }

  async #recordedOutput(runId: string, ifUnfinished?: Error): Promise<unknown> {
    const { run, output } = await this.request(Runs.method.get, { runId });
    if (run?.status === Status.COMPLETED || run?.status === Status.FAILED) return outputOf(output, run.failure);
    if (run?.status === Status.CANCELLED) throw new RunCancelled(`run ${runId} was cancelled`);
    if (run?.status === Status.DIVERGED) throw new Diverged(`run ${runId} has diverged: ${run.divergence?.summary}`);
    throw ifUnfinished ?? new LeaseHeld(`run ${runId} has been taken over`);
  }
}

/** Lets a long request wait for a daemon that restarts, but not for one that stays away. */
export class Outage {
  #began?: number;
  #lastTry = performance.now();

  constructor(private readonly connection: Connection) {}

  /** Notes that the daemon has answered. */
  end(): void {
    this.#began = undefined;
  }

  /** Returns when the request that `error` broke should be sent again. Throws if that cannot help. */
  async waitOut(error: Error | undefined): Promise<void> {
    const now = performance.now();
    if (this.#began === undefined || now - this.#lastTry > FAILS_AT_ONCE_MS) this.#began = now;
    if (now - this.#began > LONGEST_OUTAGE_MS) throw error;
    await this.connection.awaitDaemon(error);
    this.#lastTry = performance.now();
  }
}

function outputOf(output: Uint8Array, failure: Failure | undefined): unknown {
  if (failure) throw toError(failure);
  return decode(output);
}
