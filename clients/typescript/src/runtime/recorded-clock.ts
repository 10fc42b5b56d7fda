/**
 * The SDK's part in a launched run's recorded clock and seeded randomness.
 *
 * The daemon has the process load the module that provides those. It needs to know when the agent's code gets an
 * outcome, and which code is inside a step or tool.
 */

import { workOwner } from "./activity.js";
import { AgentContext } from "./context.js";
import type { Session } from "./session.js";

/** What the daemon's module offers to an SDK. */
interface RecordedClock {
  attach(isInStep: () => boolean): void;
  outcomeReceived(atMs: number, seed: string): void;
}

/** Ties the clock, if the process has one, to the run that the process was launched for. */
export function attachClock(session: Session): void {
  const clock: RecordedClock | undefined = Reflect.get(globalThis, Symbol.for("chidori.recorded"));
  if (!clock) return;
  clock.attach(() => {
    const owner = workOwner.getStore();
    // The SDK's own work, whose owner is null, is no more replayed than a step is.
    return owner === null || (owner instanceof AgentContext && owner.scope !== session.root);
  });
  session.onOutcome = ({ atMs, seed }) => clock.outcomeReceived(Number(atMs), seed);
}
