import { useMemo, useRef } from "react";
import { Button } from "../ui/Button";
import { Empty, Loaded } from "../ui/States";
import { TextBlock } from "../ui/Value";
import { useOutput } from "./data/queries";
import { isFinished, type Overview } from "./data/types";
import { useFollowEnd } from "./parts/screen";

// biome-ignore lint/suspicious/noControlCharactersInRegex: These are a terminal's codes for colours and for its cursor.
const TERMINAL_CODES = /\x1b\[[0-?]*[ -/]*[@-~]|\r(?=\n)/g;

/** What the run's processes printed. */
export function OutputTab({ run }: { run: Overview }) {
  const query = useOutput(run.run_id, !isFinished(run));
  const text = useMemo(() => query.data?.text.replace(TERMINAL_CODES, ""), [query.data?.text]);
  const element = useRef<HTMLDivElement>(null);
  useFollowEnd(element, !isFinished(run));
  return (
    <div ref={element} className="stack">
      <Loaded query={query}>
        {({ hasMore }) => (
          <>
            {text ? (
              <TextBlock text={text} />
            ) : (
              <Empty icon="terminal" title="Nothing has been printed">
                {!run.launched && <p>The daemon keeps the output only of the agents that it launches.</p>}
              </Empty>
            )}
            {hasMore && <Button onClick={() => query.refetch()}>Show more</Button>}
          </>
        )}
      </Loaded>
    </div>
  );
}
