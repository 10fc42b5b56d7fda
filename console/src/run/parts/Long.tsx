import "./Long.css";
import { createContext, type ReactNode, useContext, useLayoutEffect, useRef, useState } from "react";
import { number } from "../../lib/format";
import { jsonTree } from "../../lib/json";
import { JsonText, TextBlock } from "../../ui/Value";

// Laying out more than this would make the page stall, so the rest waits until it is asked for.
const LAID_OUT_CHARACTERS = 50_000;

/** True inside what is being searched, where nothing may be folded away. */
export const UnfoldedContext = createContext(false);

interface LongProps {
  text: string;
  isShort?: boolean;
  children: ReactNode;
}

/** Shows the start of `children`, which present `text`, with a button for all of it. */
export function Long({ text, isShort, children }: LongProps) {
  const [isOpened, setOpened] = useState(false);
  const [overflows, setOverflows] = useState(false);
  const isWhole = useContext(UnfoldedContext) || isOpened;
  const content = useRef<HTMLDivElement>(null);

  useLayoutEffect(() => {
    const element = content.current;
    if (!element || isWhole) return;
    const observer = new ResizeObserver(() =>
      setOverflows(element.offsetHeight > (element.parentElement?.clientHeight ?? 0) + 1),
    );
    observer.observe(element);
    return () => observer.disconnect();
  }, [isWhole]);

  const isHuge = !isWhole && text.length > LAID_OUT_CHARACTERS;
  const isCut = !isWhole && (overflows || isHuge);
  return (
    <div className="long">
      <div data-folded={isWhole ? undefined : isShort ? "short" : "tall"} data-cut={isCut || undefined}>
        <div ref={content}>{isHuge ? <pre className="long-start">{text.slice(0, 4000)}</pre> : children}</div>
      </div>
      {(isCut || isOpened) && (
        <button type="button" className="text-button" aria-expanded={isOpened} onClick={() => setOpened(!isOpened)}>
          {isOpened ? "Show less" : `Show all ${number(text.length)} characters`}
        </button>
      )}
    </div>
  );
}

/** A recorded value, given as JSON. A string is shown as plain text. */
export function Recorded({ json, isShort }: { json: string; isShort?: boolean }) {
  return (
    <Long text={json} isShort={isShort}>
      <Unquoted json={json} />
    </Long>
  );
}

export function LongText({ text, isShort }: { text: string; isShort?: boolean }) {
  return (
    <Long text={text} isShort={isShort}>
      <TextBlock text={text} />
    </Long>
  );
}

function Unquoted({ json }: { json: string }) {
  const tree = /^\s*"/.test(json) ? jsonTree(json) : null;
  return tree?.kind === "string" ? <TextBlock text={tree.text} /> : <JsonText text={json} />;
}
