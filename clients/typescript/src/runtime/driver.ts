/** Runs an agent's `main` in a session, from the opening of the session until the daemon closes it. */

import { causeSeq, toFailure } from "../codec/failures.js";
import { decode, encode } from "../codec/values.js";
import { RunCancelled, RunStopped } from "../errors.js";
import { Reason } from "../gen/chidori_proto/v1/common_pb.js";
import type { Closed } from "../gen/chidori_proto/v1/host_call_pb.js";
import { AgentContext } from "./context.js";
import type { Finish } from "./messages.js";
import type { Session } from "./session.js";
import { unlessStuck } from "./stuck.js";

/** An agent's function. Its input is whatever the run was started with: nothing checks it against `I`. */
export type Main<I = never, O = unknown> = (input: I) => O | Promise<O>;

/**
 * Runs `main`, and resolves once the run's outcome is on disk. Throws `RunStopped` if the run stops before that.
 *
 * It also resolves if an attached run has called `continueWith`. The result then has a `nextToken`.
 */
export async function drive(session: Session, main: Main): Promise<Closed> {
  void session.opened.promise.then(() => new AgentContext(session, session.root).run(() => runMain(session, main)));
  const closed = await session.closed.promise;
  if (!(closed instanceof RunStopped) && (closed.reason === Reason.FINISHED || closed.nextToken)) return closed;
  throw session.stopReason;
}

async function runMain(session: Session, main: Main): Promise<void> {
  let finish: Finish;
  try {
    const output = await unlessStuck(session, "main", callMain(session, main));
    finish = { output: encode(output, "output", session.limits) };
  } catch (error) {
    finish = { failure: toFailure(error, session.sites), causeSeq: causeSeq(error) };
    // `Promise.all` throws at once, while its other members still clean up.
    if (error instanceof RunCancelled) await session.untilNoCallIsOpen();
  }
  if (!session.stopReason) await session.finish(finish);
}

async function callMain(session: Session, main: Main): Promise<unknown> {
  return await main(decode<never>(session.openResponse?.input ?? new Uint8Array()));
}
