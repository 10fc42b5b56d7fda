// What every part of the page is built from. A string only ever becomes a text node.
"use strict";

const contents = JSON.parse(document.getElementById("contents").textContent);
const callsBySeq = new Map(contents.timeline.rows.filter((row) => row.seq).map((row) => [row.seq, row]));

/** `h("div.a.b", ...children)`. Children that are false, 0, empty or missing are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

function button(selector, label, onclick) {
  return Object.assign(h(`button.${selector}`, label), { type: "button", onclick });
}

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const joined = (...words) => words.filter(Boolean).join(" · ");
const badge = ([tone, words]) => Object.assign(h(`span.badge.${tone}`, words), { title: words });

/** A recorded text, by its number. A long one starts folded. */
function recorded(selector, number) {
  const text = contents.texts[number];
  const start = text.slice(0, 1500).split("\n", 24).join("\n");
  if (text.length - start.length < 200) return h(selector, text);
  const element = h(selector, start, "… ");
  element.append(button("link", `show all ${count(text.length, "character")}`, () => element.replaceChildren(text)));
  return element;
}

/** Draws a batch of the items, and a button for the next. */
function batched(element, items, draw, size) {
  const drawFrom = (start) => {
    element.append(...items.slice(start, start + size).map(draw));
    const left = items.length - start - size;
    if (left <= 0) return;
    const more = button("more", `Show more (${left.toLocaleString("en")} left)`, () => {
      more.remove();
      drawFrom(start + size);
    });
    element.append(more);
  };
  drawFrom(0);
  return element;
}

function seqLink(seq) {
  const show = () => document.dispatchEvent(new CustomEvent("show-call", { detail: seq }));
  return callsBySeq.has(seq) ? button("link", `seq ${seq}`, show) : `seq ${seq}`;
}

function section(id, title, note, ...children) {
  return Object.assign(h("section", h("h2", title, note && h("small", note)), children), { id });
}
