import "./Diff.css";
import { type ReactNode, useMemo, useState } from "react";
import { count } from "../../lib/format";
import { Badge } from "../../ui/Badge";
import { Button } from "../../ui/Button";
import { Icon } from "../../ui/Icon";
import { Failed, Loading } from "../../ui/States";
import { Visible } from "../../ui/Visible";
import { usePages } from "../data/queries";
import type { Page } from "../data/runData";
import type { FileDiff } from "../data/types";

const FIRST_LINES = 300;
const FILES_OPEN = 12;
const KINDS: Record<string, string> = { "+": "added", "-": "removed", " ": "kept" };

interface Line {
  kind: string;
  text: string;
  before?: number;
  after?: number;
}

interface FileDiffsProps {
  queryKey: unknown[];
  read(page: string): Promise<Page<FileDiff>>;
  whenEmpty?: ReactNode;
}

export function FileDiffs({ queryKey, read, whenEmpty }: FileDiffsProps) {
  const { data: files, error, refetch, hasNextPage, fetchNextPage, isFetching } = usePages(queryKey, read);
  if (!files) return error ? <Failed error={error} onRetry={refetch} /> : <Loading />;
  if (!files.length) return whenEmpty;
  return (
    <div className="stack">
      {files.map((file, index) => (
        <File key={file.path} file={file} startsOpen={index < FILES_OPEN} />
      ))}
      {hasNextPage && (
        <Button disabled={isFetching} onClick={() => fetchNextPage()}>
          Show more files
        </Button>
      )}
    </div>
  );
}

function File({ file, startsOpen }: { file: FileDiff; startsOpen: boolean }) {
  const [isOpen, setOpen] = useState(startsOpen);
  return (
    <details className="file" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <Icon name={isOpen ? "chevronDown" : "chevronRight"} size={14} />
        <code>
          <Visible text={file.path} />
        </code>
        {file.kind !== "changed" && <Badge tone={file.kind === "added" ? "good" : "bad"}>{file.kind}</Badge>}
        <span className="file-counts">
          {file.added_lines > 0 && <span data-tone="good">+{file.added_lines}</span>}
          {file.removed_lines > 0 && <span data-tone="bad">−{file.removed_lines}</span>}
        </span>
      </summary>
      {file.note && <p className="file-note">{file.note}</p>}
      {isOpen && file.diff && <Diff hunks={file.diff} />}
    </details>
  );
}

/** The hunks of a unified diff, with the numbers of their lines. */
export function Diff({ hunks }: { hunks: string }) {
  const lines = useMemo(() => linesOf(hunks), [hunks]);
  const [isWhole, setWhole] = useState(false);
  const shown = isWhole ? lines : lines.slice(0, FIRST_LINES);
  return (
    <div className="lines">
      {shown.map(({ kind, text, before, after }, index) => (
        <div key={index} data-kind={kind}>
          <span className="line-number" data-number={before} />
          <span className="line-number" data-number={after} />
          <span className="line-sign">{{ added: "+", removed: "−" }[kind]}</span>
          <span className="line-text">
            <Visible text={text.replace(/\r$/, "␍")} />
          </span>
        </div>
      ))}
      {shown.length < lines.length && (
        <button type="button" className="text-button" onClick={() => setWhole(true)}>
          Show the other {count(lines.length - shown.length, "line")}
        </button>
      )}
    </div>
  );
}

/** The daemon marks the words that changed as `kept [-removed-]{+added+} kept`. */
export function WordDiff({ text }: { text: string }) {
  return (
    <pre className="word-diff">
      {text.split(/(\[-.*?-\]|\{\+.*?\+\})/s).map((piece, index) => {
        const Tag = index % 2 === 0 ? "span" : piece.startsWith("[") ? "del" : "ins";
        return (
          <Tag key={index}>
            <Visible text={index % 2 ? piece.slice(2, -2) : piece} />
          </Tag>
        );
      })}
    </pre>
  );
}

function linesOf(hunks: string): Line[] {
  let [before, after] = [0, 0];
  return hunks
    .replace(/\n$/, "")
    .split("\n")
    .map((line) => {
      const kind = KINDS[line.charAt(0)];
      if (!kind) {
        const header = /^@@ -(\d+)\S* \+(\d+)/.exec(line);
        if (header) [before, after] = [Number(header[1]), Number(header[2])];
        return { kind: "note", text: line.replace(/^\\ /, "") };
      }
      const numbers = {
        before: kind === "added" ? undefined : before++,
        after: kind === "removed" ? undefined : after++,
      };
      return { kind, text: line.slice(1), ...numbers };
    })
    .slice(hunks.startsWith("@@") ? 1 : 0); // The lines' own numbers say where the first hunk starts.
}
