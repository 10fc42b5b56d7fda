import type { ReactNode } from "react";
import { runPath } from "../../lib/router";
import { Link } from "../../ui/Link";
import { useRunData } from "../data/runData";

/** A link to a run, or only its name in a report that does not hold that run. */
export function RunLink({ runId, to, children = runId }: { runId: string; to?: string; children?: ReactNode }) {
  return useRunData().has(runId) ? <Link to={to ?? runPath(runId)}>{children}</Link> : <span>{children}</span>;
}
