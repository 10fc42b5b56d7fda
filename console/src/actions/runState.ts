/** What a run's state allows. The daemon decides; these only keep the console from offering what it would refuse. */

import type { Run } from "../api/types";
import { isFinished } from "../run/data/types";

export function canPause(run: Run): boolean {
  return !isFinished(run) && !run.cancelling && !run.pause_requested && !run.stuck;
}

export function canResume(run: Run): boolean {
  return !isFinished(run) && run.pause_requested;
}

/** The daemon cannot start an attached run, whose process is its user's. */
export function canRetry(run: Run): boolean {
  return run.status === "failed" && run.parent_run_id === null && (run.launched || run.served);
}

export function canDelete(run: Run): boolean {
  return isFinished(run) && run.parent_run_id === null;
}
