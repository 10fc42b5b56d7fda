import { runPath } from "../lib/router";
import { Link } from "./Link";

export function RunLink({ runId }: { runId: string }) {
  return (
    <Link to={runPath(runId)} className="mono">
      {runId}
    </Link>
  );
}
