/** The single run of a process that the daemon launched. The run's token comes in the environment. */

import { isMainThread } from "node:worker_threads";
import { Sites } from "../codec/sites.js";
import { ChidoriError, Parked } from "../errors.js";
import { Channel } from "../net/channel.js";
import { Daemon } from "../net/daemon.js";
import { Activity, outsideRuns } from "./activity.js";
import { drive, type Main } from "./driver.js";
import { Link } from "./link.js";
import { attachClock } from "./recorded-clock.js";
import type { Session } from "./session.js";

const token = isMainThread ? process.env.CHIDORI_RUN_TOKEN : undefined;
export const isLaunched = Boolean(token);

let session: Session | undefined;
let hasMain = false;

if (isLaunched) {
  delete process.env.CHIDORI_RUN_TOKEN; // so that a program which the agent starts does not take itself for the agent
  Activity.unowned = new Activity();
}

/** Returns the run's session, which opens on first use. Unless `run(main)` came first, it opens as a plain script's. */
export function launchedSession(): Session {
  session ??= outsideRuns(open);
  return session;
}

/** Runs `main` as the launched run's agent, and then ends the process. */
export async function serveLaunched(main: Main): Promise<never> {
  if (hasMain) throw new ChidoriError("run(main) was called twice; a launched process has one run");
  hasMain = true;
  const own = launchedSession();
  own.isScript = false;
  await drive(own, main).catch(() => {}); // The daemon has the reason, and `chidorictl show` prints it.
  process.exit(0); // What the agent left behind, such as a timer, is of no use to a finished run.
}

function open(): Session {
  const daemon = new Daemon();
  const channel = new Channel(daemon.namedAddress, "");
  channel.onRefusal = (error) => {
    console.error("error: %s", error.message);
    process.exit(1);
  };
  const link = new Link(daemon, channel);
  const { CHIDORI_SOURCE_ROOT = process.cwd(), CHIDORI_PINNED_ROOT } = process.env;
  const opened = link.open(token ?? "", new Sites(CHIDORI_SOURCE_ROOT, CHIDORI_PINNED_ROOT), !hasMain);
  opened.isLaunched = true;
  attachClock(opened);
  opened.onStop = (why) => {
    // Exit as if killed. The run continues in another process, so the agent's `finally` blocks must not run yet.
    if (!opened.finishMessage) process.exit(why instanceof Parked ? 0 : 1);
  };
  if (!hasMain && Activity.unowned) {
    opened.activity = Activity.unowned;
    process.once("beforeExit", () => opened.hasUnconfirmedMessages && void link.endStream());
  }
  return opened;
}
