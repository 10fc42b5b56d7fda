/**
 * Detects that an agent's `main`, or the function of a step or tool, can never finish. Either of two things proves it.
 *
 * - Node's event loop has run out of work. A session keeps the loop alive only while it awaits the daemon.
 * - The promise has been garbage-collected, so nothing was left that could resolve it. This one also works in a
 *   server or a worker, whose loop never runs out.
 */

import { Deferred } from "../deferred.js";
import { ChidoriError } from "../errors.js";
import { outsideRuns } from "./activity.js";

const CHECK_MS = 1000;
/** Forced garbage collections may take at most 1/100 of the process's time. */
const COLLECTION_SHARE = 100;

/** What the checks need to know about a run. */
export interface Watched {
  /** Whether neither the daemon nor any local work of the run could wake the agent. */
  readonly seemsStuck: boolean;
  readonly stopReason?: unknown;
}

interface Watch {
  run: Watched;
  promise: WeakRef<Promise<unknown>>;
  fail(): void;
  /** How many checks in a row have found the run without work. */
  stuckChecks: number;
}

const watches = new Set<Watch>();
let checking: NodeJS.Timeout | undefined;
// Whether a forced collection is wanted, and the earliest time for it.
let wantsCollection = false;
let collectAfter = 0;

/** Returns a promise that follows `promise`, but rejects once it is certain that `promise` will stay pending. */
export function unlessStuck<T>(run: Watched, what: string, promise: Promise<T>): Promise<T> {
  const outcome = new Deferred<T>();
  const watch = addWatch(run, what, new WeakRef(promise), outcome);
  promise.then(outcome.resolve, outcome.reject).then(() => watches.delete(watch));
  return outcome.promise;
}

// This is a function of its own so that no closure which outlives the promise can hold on to it.
function addWatch<T>(run: Watched, what: string, promise: WeakRef<Promise<T>>, outcome: Deferred<T>): Watch {
  const fail = () => {
    watches.delete(watch);
    const cure = "look for a callback that never calls resolve or reject";
    outcome.reject(new ChidoriError(`${what} can never finish: it awaits a promise that nothing can settle; ${cure}`));
  };
  const watch: Watch = { run, promise, fail, stuckChecks: 0 };
  watches.add(watch);
  if (!checking) {
    checking = outsideRuns(() => setInterval(check, CHECK_MS).unref());
    process.on("beforeExit", failNewest);
  }
  return watch;
}

/** Fails only the newest promise. That is the innermost one, and the code around it may handle the error. */
function failNewest(): void {
  const newest = [...watches].findLast((watch) => !watch.run.stopReason);
  if (!newest) return;
  newest.fail();
  outsideRuns(() => setImmediate(() => {})); // Node emits `beforeExit` again only if the loop had work.
}

function check(): void {
  for (const watch of watches) {
    if (watch.run.stopReason) watches.delete(watch);
    else if (!watch.promise.deref()) watch.fail();
    else {
      watch.stuckChecks = watch.run.seemsStuck ? watch.stuckChecks + 1 : 0;
      // The run may be waiting for work that it shares with others, so collections are spaced ever further apart.
      wantsCollection ||= watch.stuckChecks > 1 && Number.isInteger(Math.log2(watch.stuckChecks));
    }
  }
  // `deref` keeps its target alive until this turn of the loop has ended.
  if (wantsCollection && performance.now() >= collectAfter) setImmediate(collectGarbage);
  if (!watches.size) {
    clearInterval(checking);
    checking = undefined;
    process.off("beforeExit", failNewest);
  }
}

async function collectGarbage(): Promise<void> {
  wantsCollection = false;
  // Node can be built without the inspector. The check then waits for one of Node's own collections.
  const inspector = await import("node:inspector/promises").catch(() => undefined);
  if (!inspector) return;
  const [session, startedAt] = [new inspector.Session(), performance.now()];
  session.connect(); // This stays within the process, and opens no port.
  await session.post("HeapProfiler.collectGarbage").catch(() => {});
  session.disconnect();
  collectAfter = startedAt + COLLECTION_SHARE * (performance.now() - startedAt);
}
