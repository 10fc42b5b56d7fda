// Conversations: a list, and the chosen one turn by turn.

const turnsBySeq = new Map(
  contents.conversations.flatMap((conversation) => conversation.turns.map((turn) => [turn.seq, { conversation, turn }])),
);

function drawPart({ kind, name, text }) {
  if (kind === "text") return recorded("div.text", text);
  const caption = { call: `calls ${name}`, reasoning: "reasoning", error: "error", other: name }[kind];
  return h(`div.part.${kind}`, caption && h("b", caption), recorded("pre", text));
}

function drawMessage({ role, parts }, footer) {
  const side = ["user", "assistant", "tool", "system"].includes(role) ? role : "user";
  return h(`div.message.${side}`, h("div.role", role), parts.map(drawPart), footer);
}

function drawTurn(turn) {
  const call = callsBySeq.get(turn.seq);
  const facts = joined(call.model, call.tokens, call.cost, call.took);
  const footer = h("div.footer", seqLink(turn.seq), facts, (call.marks ?? []).map(badge));
  const unfinished = [
    { kind: "text", text: call.partial },
    { kind: "error", text: call.error },
  ];
  return h(
    "div.turn",
    turn.edited && h("p.note", "The agent shortened or edited the history for this turn."),
    turn.system && drawMessage({ role: "system", parts: [{ kind: "text", text: turn.system }] }),
    turn.said.map((message) => drawMessage(message)),
    drawMessage(turn.reply ?? { role: "assistant", parts: unfinished.filter((part) => part.text) }, footer),
  );
}

function conversationsSection() {
  const { conversations } = contents;
  if (!conversations.length) return null;
  const thread = h("div.thread");
  const entries = new Map();
  let chosen;

  function choose(conversation) {
    entries.get(chosen)?.classList.remove("chosen");
    entries.get((chosen = conversation))?.classList.add("chosen");
    const { continues, turns } = conversation;
    thread.replaceChildren(continues ? h("p.note", "Goes on from the history up to ", seqLink(continues)) : "");
    batched(thread, turns, drawTurn, 100).scrollTop = 0;
  }

  function drawEntry(conversation) {
    const { title, child, turns } = conversation;
    const facts = joined(child, `seq ${turns[0].seq}`, count(turns.length, "turn"));
    const entry = button("entry", [h("span", title), h("small", facts)], () => choose(conversation));
    entries.set(conversation, entry);
    return entry;
  }

  const list = batched(h("div.entries"), conversations, drawEntry, 200);
  const note = count(turnsBySeq.size, "turn");
  const element = section("conversations", "Conversations", note, h("div.card.chats", list, thread));
  choose(conversations[0]);
  document.addEventListener("show-conversation", ({ detail }) => {
    choose(detail);
    element.scrollIntoView();
  });
  return element;
}
