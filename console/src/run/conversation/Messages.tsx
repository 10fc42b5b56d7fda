import "./Messages.css";
import { type ReactNode, useContext, useState } from "react";
import { capitalized, count } from "../../lib/format";
import { type JsonNode, jsonTree } from "../../lib/json";
import { Icon, type IconName } from "../../ui/Icon";
import { Notice } from "../../ui/States";
import { JsonText } from "../../ui/Value";
import { Visible } from "../../ui/Visible";
import { hasEnded, type Message, type Part, type Turn } from "../data/types";
import { usePieces } from "../data/useRun";
import { Long, UnfoldedContext } from "../parts/Long";
import { Markdown } from "./Markdown";
import type { PairedTurn } from "./pairing";

const PREVIEW_CHARACTERS = 200;

/** What one request added to its conversation, and the reply. `about` goes beside the reply's role. */
export function TurnMessages({ paired: { turn, said, reply }, about }: { paired: PairedTurn; about?: ReactNode }) {
  return (
    <>
      {turn.system.map((block, index) => (
        <Folded key={index} icon="shield" title="System prompt" preview={block}>
          <Prose text={block} />
        </Folded>
      ))}
      {turn.history === "retried" && <p className="turn-note">The agent sent the same request again.</p>}
      {turn.history === "edited" && <p className="turn-note">The agent shortened or edited the history.</p>}
      {turn.inserted.length > 0 && (
        <Folded icon="list" title="Put into the history" preview={count(turn.inserted.length, "message")}>
          {turn.inserted.map((message, index) => (
            <MessageView key={index} message={message} />
          ))}
        </Folded>
      )}
      {said.map((message, index) => (
        <MessageView key={index} message={message} />
      ))}
      {reply ? <MessageView message={reply} about={about} /> : <Unanswered turn={turn} about={about} />}
    </>
  );
}

function MessageView({ message, about }: { message: Message & { results?: Part[] }; about?: ReactNode }) {
  let calls = 0;
  return (
    <Frame speaker={message.role} about={about}>
      {message.parts.map((part, index) => (
        <PartView
          key={index}
          part={part}
          speaker={message.role}
          result={part.kind === "call" ? message.results?.[calls++] : undefined}
        />
      ))}
      {!message.parts.length && <p className="muted">(empty)</p>}
    </Frame>
  );
}

function Unanswered({ turn, about }: { turn: Turn; about?: ReactNode }) {
  const pieces = usePieces(turn.call.seq);
  return (
    <Frame speaker="assistant" about={about}>
      {pieces?.reasoning && <p className="prose muted">{pieces.reasoning}</p>}
      {pieces?.text && <Markdown text={pieces.text} />}
      {pieces?.tool_call && <pre className="prose">{pieces.tool_call}</pre>}
      {turn.error && <Notice tone="bad">{turn.error}</Notice>}
      {!hasEnded(turn.call) && <span className="writing" role="status" aria-label="Waiting for the reply" />}
    </Frame>
  );
}

function Frame({ speaker, about, children }: { speaker: string; about?: ReactNode; children: ReactNode }) {
  return (
    <div className="message" data-speaker={speaker}>
      <div className="message-head">
        <b>{capitalized(speaker)}</b>
        {about}
      </div>
      <div className="message-body">{children}</div>
    </div>
  );
}

function PartView({ part, speaker, result }: { part: Part; speaker: string; result?: Part }) {
  const isSearched = useContext(UnfoldedContext); // A match may be in the marks that Markdown hides.
  switch (part.kind) {
    case "text":
      if (speaker !== "assistant" || isSearched) return <Prose text={part.text} />;
      return (
        <Long text={part.text}>
          <Markdown text={part.text} />
        </Long>
      );
    case "reasoning":
      return (
        <Folded icon="question" title="Reasoning" preview={part.text}>
          <Prose text={part.text} />
        </Folded>
      );
    case "call":
      return (
        <div className="tool">
          <Folded icon="bolt" title={part.name} preview={argumentsInBrief(part.text)}>
            <Long text={part.text}>
              <JsonText text={part.text} />
            </Long>
          </Folded>
          {result && <Result part={result} />}
        </div>
      );
    case "result":
    case "error":
      return (
        <div className="tool">
          <p className="tool-name">
            <Visible text={`Result${part.name && ` of ${part.name}`}`} />
          </p>
          <Result part={part} />
        </div>
      );
    case "image":
      return <p className="prose muted">An image, which is not shown: {part.text}</p>;
    default:
      return (
        <Long text={part.text} isShort>
          <JsonText text={part.text} />
        </Long>
      );
  }
}

function Result({ part }: { part: Part }) {
  return (
    <div className="tool-result" data-failed={part.kind === "error" || undefined}>
      {part.kind === "error" && <b className="small">The tool failed</b>}
      <Long text={part.text} isShort>
        <JsonText text={part.text} />
      </Long>
    </div>
  );
}

function Prose({ text }: { text: string }) {
  return (
    <Long text={text}>
      <p className="prose">{text}</p>
    </Long>
  );
}

interface FoldedProps {
  icon: IconName;
  title: string;
  preview: string;
  children: ReactNode;
}

function Folded({ icon, title, preview, children }: FoldedProps) {
  const [isOpened, setOpened] = useState(false);
  const isOpen = useContext(UnfoldedContext) || isOpened;
  return (
    <div className="folded">
      <button type="button" aria-expanded={isOpen} onClick={() => setOpened(!isOpened)}>
        <Icon name={icon} size={14} />
        <b className="truncate">
          <Visible text={title} />
        </b>
        <span className="truncate">{isOpen ? "" : preview.slice(0, PREVIEW_CHARACTERS)}</span>
        <Icon name={isOpen ? "chevronDown" : "chevronRight"} size={14} />
      </button>
      {isOpen && <div className="folded-body">{children}</div>}
    </div>
  );
}

function argumentsInBrief(text: string): string {
  const brief = (node: JsonNode): string =>
    "entries" in node ? node.entries.map(({ value }) => brief(value)).join(", ") : node.text;
  const tree = text.length < 100 * PREVIEW_CHARACTERS ? jsonTree(text) : null;
  return tree ? brief(tree) : text;
}
