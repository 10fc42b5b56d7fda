/**
 * Noticing that an agent's `main`, or a step's or tool's function, can never settle. There are two proofs.
 *
 * - Node's event loop has run out of work. A session keeps the loop alive only while it awaits the daemon.
 * - The promise has been garbage-collected, so nothing was left that could resolve it. This one also works in a
 *   server or a worker, whose loop never runs out.
 */

import { Deferred } from "../deferred.js";
import { ChidoriError } from "../errors.js";
import { outsideRuns } from "./activity.js";

const CHECK_MS = 1000;
/** Forced collections take at most one part in this many of the process's time. */
const COLLECTION_SHARE = 100;

/** What the checks need to know of a run. */
export interface Watched {
  /** Whether neither the daemon nor any work of the run's own could move it on. */
  readonly seemsStuck: boolean;
  readonly whyStopped?: unknown;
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
let isWanted = false;
let collectAfter = 0;

/** Settles as `promise` does, or rejects once it is certain that it never will. */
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

/** The newest is the innermost, and the code around it may be able to handle its error. */
function failNewest(): void {
  const newest = [...watches].findLast((watch) => !watch.run.whyStopped);
  if (!newest) return;
  newest.fail();
  outsideRuns(() => setImmediate(() => {})); // Node asks again only if the loop has had something to do.
}

function check(): void {
  for (const watch of watches) {
    if (watch.run.whyStopped) watches.delete(watch);
    else if (!watch.promise.deref()) watch.fail();
    else {
      watch.stuckChecks = watch.run.seemsStuck ? watch.stuckChecks + 1 : 0;
      // A run may also be waiting for something that it shares with others, so the tries get rarer.
      isWanted ||= watch.stuckChecks > 1 && Number.isInteger(Math.log2(watch.stuckChecks));
    }
  }
  // `deref` keeps its target alive until this turn of the loop has ended.
  if (isWanted && performance.now() >= collectAfter) setImmediate(collectGarbage);
  if (!watches.size) {
    clearInterval(checking);
    checking = undefined;
    process.off("beforeExit", failNewest);
  }
}

async function collectGarbage(): Promise<void> {
  isWanted = false;
  // Node can be built without it. Then the next collection of Node's own has to do.
  const inspector = await import("node:inspector/promises").catch(() => undefined);
  if (!inspector) return;
  const [session, startedAt] = [new inspector.Session(), performance.now()];
  session.connect(); // This stays within the process, and opens no port.
  await session.post("HeapProfiler.collectGarbage").catch(() => {});
  session.disconnect();
  collectAfter = startedAt + COLLECTION_SHARE * (performance.now() - startedAt);
}
