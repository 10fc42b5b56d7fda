/** Whether a run has work of its own pending: a timer, a socket, a child process, a read. */

import { AsyncLocalStorage, createHook, executionAsyncResource } from "node:async_hooks";

/** What Node's timers, handles and thread-pool jobs show of their state. */
interface Resource {
  hasRef?: () => boolean;
  _destroyed?: boolean;
  ondone?: unknown;
  buffer?: unknown;
}

const WITHIN_A_TURN = new Set(["PROMISE", "TickObject", "Microtask"]);
const SWEEP_AT = 1024;

/** Says whose work is running: a run's, the SDK's own (null), or neither (undefined). */
export const workOwner = new AsyncLocalStorage<{ readonly activity: Activity } | null>();

/** Runs the SDK's own work, whose timers and sockets must not count as any run's activity. */
export function outsideRuns<T>(work: () => T): T {
  return workOwner.run(null, work);
}

const calledBack = new WeakSet<object>();

// There is no `destroy` hook, since one slows every promise in the process.
const hook = createHook({
  init(_id, type, _trigger, resource) {
    if (WITHIN_A_TURN.has(type)) return;
    const owner = workOwner.getStore();
    const activity = owner === undefined ? Activity.loose : owner?.activity;
    activity?.add(resource);
  },
  before() {
    const resource: Resource = executionAsyncResource();
    if (resource.ondone) calledBack.add(resource);
  },
});

export class Activity {
  /** The work that is begun outside any run. In a plain script that is the script's. */
  static loose: Activity | undefined;

  #resources = new Set<WeakRef<Resource>>();
  #sweepAt = SWEEP_AT;

  constructor() {
    // These are made on first use, and would then pass for sockets of the run's.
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
    // A file or DNS request does not show that it has ended, so it counts while the process has any.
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
  if (resource.ondone) return !calledBack.has(resource); // crypto
  return Boolean(resource.buffer) || hasRequests; // zlib holds its input while it works
}
