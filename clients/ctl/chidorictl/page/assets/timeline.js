// The timeline. Only the rows in view exist, so its speed does not depend on the number of calls.

const ROW_PX = 28;
const ROWS_DRAWN = 40;

const isNotable = (row) => row.crash || row.marks;
const crashWords = (row) => `lease ${row.crash} took over and replayed the journal`;

function placed(selector, [left, width]) {
  const element = h(selector);
  Object.assign(element.style, { left: `${left}%`, width: `${width}%` });
  return element;
}

function drawRow(row) {
  const name = h(
    "span.name",
    row.child && h("span.child", row.child),
    row.crash ? [badge(["bad", "crash"]), h("span.label", crashWords(row))] : [h("b", row.function), h("span.label", row.label)],
    (row.marks ?? []).map(badge),
  );
  name.style.paddingLeft = `${Math.min(row.depth, 8) * 14}px`;
  const kinds = { prompt: "model", tool: "effect", http: "effect" };
  const tone = row.crash || row.state === "failed" ? "bad" : (kinds[row.function] ?? "plain");
  return h(
    row.crash ? "div.row.crash" : "div.row",
    h("span.number", row.seq && String(row.seq)),
    name,
    h("span.track", placed(`i.${tone}`, row.bar)),
    h("span.number", row.took),
    h("span.number", row.cost),
  );
}

function drawDetail(row) {
  const time = new Date(row.at).toISOString().replace("T", " ").replace("Z", " UTC");
  if (row.crash) {
    const lost = "The lease before it was lost: the agent's process died, or stopped answering.";
    return [h("h3", "Crash"), h("p.note", joined(time, row.child)), h("p", `Here ${crashWords(row)}. ${lost}`)];
  }
  const field = (title, text) => text && [h("h4", title), recorded("pre.value", text)];
  const spoken = turnsBySeq.get(row.seq);
  const showAll = () => document.dispatchEvent(new CustomEvent("show-conversation", { detail: spoken.conversation }));
  return [
    h("h3", `${row.function} `, h("small", `seq ${row.seq}`)),
    h("p.note", joined(time, row.took, row.site, row.child, row.key && `key ${row.key}`)),
    row.changed && h("p.note", `Changed files: ${row.changed}`),
    spoken
      ? [drawTurn(spoken.turn), button("link", "Show the conversation", showAll), field("Settings", row.args)]
      : [
          h("div.marks", (row.marks ?? []).map(badge)),
          field("Arguments", row.args),
          field("Result", row.result),
          field("Error", row.error),
        ],
    (row.attempts ?? []).map((text, index) => field(`Attempt ${index + 1}`, text)),
  ];
}

function matches(row, words) {
  const turn = turnsBySeq.get(row.seq)?.turn;
  const said = turn ? [...turn.said, turn.reply ?? []].flat().flatMap(({ parts }) => parts.map(({ text }) => text)) : [];
  const texts = [row.args, row.result, row.error, ...said].map((number) => contents.texts[number]);
  const head = [row.seq, row.function, row.label, row.child, row.site, row.changed, row.marks?.map(([, mark]) => mark), row.crash && "crash"];
  return [head.flat().filter(Boolean).join(" "), ...texts].some((text) => text?.toLowerCase().includes(words));
}

function timelineSection() {
  const { rows, gaps, span } = contents.timeline;
  if (!rows.length) return section("timeline", "Timeline", "", h("p.note", "The run has made no calls."));
  const search = Object.assign(h("input"), { type: "search", placeholder: "Search calls", ariaLabel: "Search calls" });
  const notable = Object.assign(h("input"), { type: "checkbox" });
  const [tally, drawn, detail] = [h("span.tally"), h("div.drawn"), h("div.detail")];
  const backdrop = h(
    "span.track",
    gaps.map((gap) => placed("u.gap", gap.bar)),
    rows.filter((row) => row.crash).map((row) => placed("u.lost", row.bar)),
  );
  const sheet = h("div.sheet", h("div.backdrop", backdrop), drawn);
  const scroller = Object.assign(h("div.scroller", sheet), { tabIndex: 0, role: "listbox", ariaLabel: "Calls" });
  let [shown, chosen] = [rows, null];

  function draw() {
    const first = Math.max(0, Math.floor(scroller.scrollTop / ROW_PX) - 8);
    drawn.style.top = `${first * ROW_PX}px`;
    const option = (row) =>
      Object.assign(drawRow(row), { role: "option", ariaSelected: row === chosen, onclick: () => choose(row) });
    drawn.replaceChildren(...shown.slice(first, first + ROWS_DRAWN).map(option));
  }

  function choose(row) {
    chosen = row;
    const top = shown.indexOf(row) * ROW_PX;
    if (scroller.isConnected) {
      scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + ROW_PX - scroller.clientHeight));
    }
    detail.replaceChildren(h("div", drawDetail(row)));
    draw();
  }

  function filter() {
    const words = search.value.trim().toLowerCase();
    shown = rows.filter((row) => (!notable.checked || isNotable(row)) && (!words || matches(row, words)));
    const calls = shown.filter((row) => row.seq).length;
    tally.textContent = (shown.length < rows.length ? `${calls.toLocaleString("en")} of ` : "") + count(callsBySeq.size, "call");
    sheet.style.height = `${shown.length * ROW_PX}px`;
    scroller.scrollTop = 0;
    draw();
  }

  search.oninput = notable.onchange = filter;
  scroller.onscroll = draw;
  scroller.onkeydown = (event) => {
    const at = shown.indexOf(chosen);
    const next = shown[{ ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: shown.length - 1 }[event.key]];
    if (!next) return;
    event.preventDefault();
    choose(next);
  };

  const tools = h("div.tools", search, h("label", notable, "Only crashes, approvals and problems"), tally);
  const note = joined(span, gaps.length && `${count(gaps.length, "long wait")} drawn short`);
  const card = h("div.card.calls", h("div.list", tools, scroller), detail);
  const element = section("timeline", "Timeline", note, card);
  document.addEventListener("show-call", ({ detail: seq }) => {
    [search.value, notable.checked] = ["", false];
    filter();
    choose(callsBySeq.get(seq));
    element.scrollIntoView();
  });
  filter();
  choose(rows[0]);
  return element;
}
