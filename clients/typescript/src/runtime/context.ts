/** How the global `chidori` object knows which run, and which step or tool, is calling it. */

import { type Activity, workOwner } from "./activity.js";
import type { Scope } from "./scope.js";
import type { Session } from "./session.js";

/** Where a piece of agent code is running. The context follows that code across every `await` and callback. */
export class AgentContext {
  /** Aborting any of `signals` cancels the calls that are made in this context. */
  constructor(
    readonly session: Session,
    readonly scope: Scope,
    readonly signals: readonly AbortSignal[] = [],
  ) {}

  /** Returns the context of the running code, or undefined outside any run. */
  static current(): AgentContext | undefined {
    const owner = workOwner.getStore();
    return owner instanceof AgentContext ? owner : undefined;
  }

  get activity(): Activity {
    return this.session.activity;
  }

  /** Runs `work`, and everything that it starts, in this context. */
  run<T>(work: () => T): T {
    return workOwner.run(this, work);
  }
}
