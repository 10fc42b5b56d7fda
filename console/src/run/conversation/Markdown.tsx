import "./Markdown.css";
import MarkdownIt from "markdown-it";
import { Children, createElement, memo, type ReactNode } from "react";

const parser = new MarkdownIt({ html: false });
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
const ELEMENTS = new Set("blockquote em li ol p s strong table tbody td th thead tr ul".split(" "));

type Token = ReturnType<typeof parser.parse>[number];

/**
 * A model's Markdown. It is turned into elements from a fixed list, and never into HTML. An image is only linked to,
 * since loading it would tell its server whatever the model put into the address.
 */
export const Markdown = memo(({ text }: { text: string }) =>
  element("div", { className: "markdown" }, nodesOf(parser.parse(text, {}))),
);

function nodesOf(tokens: Token[]): ReactNode[] {
  const open: { token: Token; siblings: ReactNode[] }[] = [];
  let nodes: ReactNode[] = [];
  for (const token of tokens) {
    const parent = token.nesting < 0 && open.pop();
    if (token.nesting > 0) {
      open.push({ token, siblings: nodes });
      nodes = [];
    } else if (parent) {
      parent.siblings.push(around(parent.token, nodes));
      nodes = parent.siblings;
    } else {
      nodes.push(leaf(token));
    }
  }
  return nodes;
}

function around(token: Token, children: ReactNode[]): ReactNode {
  if (token.tag === "a") return link(String(token.attrGet("href")), children);
  // The page has its own outline, of which a model's headings are no part.
  if (token.type === "heading_open") return element("p", { className: "markdown-heading" }, children);
  if (token.tag === "ol") return element("ol", { start: token.attrGet("start") ?? undefined }, children);
  return element(ELEMENTS.has(token.tag) && !token.hidden ? token.tag : "span", null, children);
}

function leaf(token: Token): ReactNode {
  switch (token.type) {
    case "inline":
      return element("span", null, nodesOf(token.children ?? []));
    case "code_inline":
      return <code>{token.content}</code>;
    case "fence":
    case "code_block":
      return <pre>{token.content.replace(/\n$/, "")}</pre>;
    case "softbreak":
    case "hardbreak":
      return <br />;
    case "hr":
      return <hr />;
    case "image":
      return link(String(token.attrGet("src")), [`[image: ${token.content || "no description"}]`]);
    default:
      return token.content;
  }
}

function link(href: string, children: ReactNode[]): ReactNode {
  if (!SAFE_LINK.test(href)) return element("span", { title: href }, children);
  return element(
    "a",
    { href, title: href, target: "_blank", rel: "noopener noreferrer" },
    children.length ? children : [href],
  );
}

function element(tag: string, props: object | null, children: ReactNode[]): ReactNode {
  return createElement(tag, props, Children.toArray(children));
}
