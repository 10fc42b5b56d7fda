import "./Value.css";
import { useMemo, useState } from "react";
import { count } from "../lib/format";
import { type JsonEntry, type JsonNode, jsonTree } from "../lib/json";
import { CopyButton } from "./CopyButton";
import { Visible } from "./Visible";

// Beyond these, a tree would be slow or too narrow to read, and the text is shown as it is.
const MAX_NODES = 5000;
const MAX_DEPTH = 12;

/** A text, whole, with its line breaks. */
export function TextBlock({ text }: { text: string }) {
  return (
    <div className="value">
      <div className="value-tools">
        <CopyButton text={text} />
      </div>
      <pre>{text ? <Visible text={text} /> : <span className="muted">(empty)</span>}</pre>
    </div>
  );
}

/** A text that may be JSON. If it is an object or an array, it is laid out as fields, with nothing left out. */
export function JsonText({ text }: { text: string }) {
  const tree = useMemo(() => readableTree(text), [text]);
  const [isRaw, setRaw] = useState(false);
  if (!tree) return <TextBlock text={text} />;
  return (
    <div className="value">
      <div className="value-tools">
        <button type="button" aria-pressed={isRaw} onClick={() => setRaw(!isRaw)}>
          JSON
        </button>
        <CopyButton text={text} />
      </div>
      {isRaw ? (
        <pre>
          <Visible text={text} />
        </pre>
      ) : (
        <Node node={tree} />
      )}
    </div>
  );
}

function Node({ node }: { node: JsonNode }) {
  if (node.kind === "literal") return <span className="value-literal">{node.text}</span>;
  if (node.kind === "string") {
    return (
      <span className="value-string">
        <Visible text={node.text} />
      </span>
    );
  }
  if (!node.entries.length) return <span className="muted">{node.kind === "array" ? "[]" : "{}"}</span>;
  // biome-ignore lint/suspicious/noArrayIndexKey: JSON can repeat a key, so only the position identifies an entry.
  return node.entries.map((entry, index) => <Entry key={index} entry={entry} index={index} />);
}

function Entry({ entry: { key, value }, index }: { entry: JsonEntry; index: number }) {
  const name = <span className="value-key">{key === undefined ? `[${index}]` : <Visible text={key} />}</span>;
  if ("entries" in value && value.entries.length) {
    return (
      <details className="value-branch" open>
        <summary>
          {name}
          <span className="value-size">{count(value.entries.length, value.kind === "array" ? "item" : "field")}</span>
        </summary>
        <div>
          <Node node={value} />
        </div>
      </details>
    );
  }
  return (
    <div className="value-leaf">
      {name}
      <Node node={value} />
    </div>
  );
}

function readableTree(text: string): JsonNode | null {
  const tree = jsonTree(text);
  let nodes = 0;
  const fits = (node: JsonNode, depth: number): boolean =>
    ++nodes <= MAX_NODES &&
    depth <= MAX_DEPTH &&
    (!("entries" in node) || node.entries.every((entry) => fits(entry.value, depth + 1)));
  return tree && "entries" in tree && fits(tree, 0) ? tree : null;
}
