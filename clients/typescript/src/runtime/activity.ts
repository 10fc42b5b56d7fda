/**
 * Tracks whether a run has local work pending, such as a timer, a socket, a child process or a file read.
 *
 * The daemon may park a run, or report that it has diverged, only once the run is idle. So the SDK must know whether
 * anything but the daemon could still wake the agent.
 */

import { AsyncLocalStorage, createHook, executionAsyncResource } from "node:async_hooks";

/** The fields through which Node's timers, handles and thread-pool jobs show their state. */
interface Resource {
  hasRef?: () => boolean;
  _destroyed?: boolean;
  ondone?: unknown;
  buffer?: unknown;
}

// These kinds of resource finish within the present turn of the event loop, so they are never pending work.
const WITHIN_A_TURN = new Set(["PROMISE", "TickObject", "Microtask"]);
const SWEEP_AT = 1024;

/** Says whose work is running: a run's, the SDK's own (null), or neither (undefined). */
export const workOwner = new AsyncLocalStorage<{ readonly activity: Activity } | null>();

/** Runs the SDK's own work, whose timers and sockets must not count as any run's activity. */
export function outsideRuns<T>(work: () => T): T {
  return workOwner.run(null, work);
}

// The crypto jobs whose callbacks have run.
const calledBack = new WeakSet<object>();

// There is no `destroy` hook, since one slows every promise in the process.
const hook = createHook({
  init(_id, type, _trigger, resource) {
    if (WITHIN_A_TURN.has(type)) return;
    const owner = workOwner.getStore();
    const activity = owner === undefined ? Activity.unowned : owner?.activity;
    activity?.add(resource);
  },
  before() {
    const resource: Resource = executionAsyncResource();
    if (resource.ondone) calledBack.add(resource);
  },
});

/** The asynchronous resources that one run has created. It holds them weakly, so it keeps none alive. */
export class Activity {
  /** Collects the work that begins outside any run. In a launched script with no `main`, that is the run's own work. */
  static unowned: Activity | undefined;

  #resources = new Set<WeakRef<Resource>>();
  #sweepAt = SWEEP_AT;

  constructor() {
    // Node creates these streams on first use. Do that now, or they would be taken for sockets of the run.
    void [process.stdout, process.stderr];
    hook.enable();
  }

  add(resource: Resource): void {
    if (this.#resources.size >= this.#sweepAt) {
      for (const each of this.#resources) if (!each.deref()) this.#resources.delete(each);
      this.#sweepAt = SWEEP_AT + 2 * this.#resources.size;
    }
    this.#resources.add(new WeakRef(resource));
  }

  isIdle(): boolean {
    // A file or DNS request does not show when it has ended, so it counts as pending while the process has any.
    const hasRequests = process.getActiveResourcesInfo().some((kind) => /Req|(Connect|Write)Wrap/.test(kind));
    for (const each of this.#resources) {
      const resource = each.deref();
      if (resource && isPending(resource, hasRequests)) return false;
    }
    return true;
  }
}

function isPending(resource: Resource, hasRequests: boolean): boolean {
  if (resource.hasRef) return !resource._destroyed && resource.hasRef();
  if (resource.ondone) return !calledBack.has(resource); // a crypto job
  return Boolean(resource.buffer) || hasRequests; // zlib holds its input while it works
}
