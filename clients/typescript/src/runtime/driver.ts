/** Running an agent's `main` in a session, from the open to the daemon's last word. */

import { causeSeq, toFailure } from "../codec/failures.js";
import { decode, encode } from "../codec/values.js";
import { RunStopped } from "../errors.js";
import { Reason } from "../gen/chidori_proto/v1/common_pb.js";
import type { Closed } from "../gen/chidori_proto/v1/host_call_pb.js";
import { AgentContext } from "./context.js";
import type { Finish } from "./messages.js";
import type { Session } from "./session.js";
import { unlessStuck } from "./stuck.js";

/** An agent. Its input is whatever the run was started with: nothing checks it against `I`. */
export type Main<I = never, O = unknown> = (input: I) => O | Promise<O>;

/** Resolves once the run's end is on disk, or throws `RunStopped`. */
export async function drive(session: Session, main: Main): Promise<Closed> {
  void session.opened.promise.then(() => new AgentContext(session, session.root).run(() => runMain(session, main)));
  const ending = await session.closed.promise;
  if (!(ending instanceof RunStopped) && ending.reason === Reason.FINISHED) return ending;
  throw session.whyStopped;
}

async function runMain(session: Session, main: Main): Promise<void> {
  let finish: Finish;
  try {
    const output = await unlessStuck(session, "main", callMain(session, main));
    finish = { output: encode(output, "output", session.limits) };
  } catch (error) {
    finish = { failure: toFailure(error, session.sites), causeSeq: causeSeq(error) };
  }
  if (!session.whyStopped) await session.finish(finish);
}

async function callMain(session: Session, main: Main): Promise<unknown> {
  return await main(decode<never>(session.welcome?.input ?? new Uint8Array()));
}
