// A worker and a back end in one process. It prints what the back end saw, for test_sdk.py to check.
import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { chidori, Client, defineTool } from "chidori-client";

const refund = defineTool({ name: "refund", parameters: { type: "object" }, run: () => "sent" });

async function desk() {
  const message = await chidori.waitSignal("say");
  for await (const _ of chidori.stream(message.payload, { model: "echo" }));
  const size = await chidori.input("Size?");
  await refund({ cents: 5 });
  const denial = await refund({ cents: 500 }).catch((error) => error.message);
  await message.reply({ size, denial });
  return (await chidori.waitSignal("bye")).sender;
}

const [worker, client, stop] = [new Client(), new Client({ token: process.argv[2] }), new AbortController()];
const nameOf = (promise) => promise.then(() => "no error", (error) => error.name);
const [seen, labels] = [{ text: "" }, { customer: 7, test: "backend" }];

const start = { agent: "desk", labels, key: 7, policy: "supervised" };
const { key } = await client.ask("desk", "say", "one two", { start, timeoutMs: 1 }).catch((error) => error);
// The inbox lists the run as stuck for as long as no worker serves it.
const inboxOnce = async (isWanted) => {
  for (;;) {
    const waits = await client.inbox({ labels });
    if (isWanted(waits)) return waits;
    await setTimeout(20);
  }
};
const [stuck] = await inboxOnce((waits) => waits.length > 0);
seen.stuck = [stuck.kind, stuck.prompt, stuck.args];
const serving = worker.serve({ desk }, { signal: stop.signal });
await inboxOnce((waits) => waits.every((wait) => wait.kind !== "stuck"));

const decided = new Set();
for await (const event of client.watch("desk")) {
  if (event.kind === "text") seen.text += event.text;
  if (event.kind === "call" && event.approvedBy) seen.approvedBy = event.approvedBy;
  if (event.kind === "call" && event.function === "reply") break;
  for (const wait of event.kind === "status" ? await client.inbox({ labels }) : []) {
    if (decided.has(wait.seq)) continue;
    decided.add(wait.seq);
    const ofDeletedRun = { ...wait, since: new Date(1) };
    if (wait.kind === "input") await assert.rejects(client.answer(ofDeletedRun, "XL"), /deleted run/);
    if (wait.kind === "input") await client.answer(wait, "M");
    else if (wait.args.cents < 100) await client.approve(wait, { by: "ada" });
    else await client.deny(wait, { by: "bob", reason: "too much" });
  }
}
seen.reply = await client.ask("desk", "say", "one two", { key });
await client.pause("desk");
seen.started = (await client.signalWithStart("desk", "bye", null, { start, sender: "eve" })).started;
await client.resume("desk");
seen.output = await client.result("desk");

const later = await client.start("desk", null, { labels, afterMs: 3_600_000 });
const page = await client.list({ labels, limit: 1 });
const rest = await client.list({ labels, page: page.nextPage });
seen.listed = [...page, ...rest].map((run) => [run.status, run.key, run.heldBy]);
seen.cancelled = (await client.cancel(later, { force: true })).status;
seen.forkedFrom = (await client.get(await client.fork("desk"))).forkedFrom;
seen.errors = await Promise.all(
  [
    client.get("nobody"),
    client.ask("desk", "say"),
    client.resolve({ runId: "desk", seq: 1 }, { retry: true }),
    client.run(desk),
    client.list({ status: "done" }),
    client.ask("desk", "say", null, { timeout: 5 }),
  ].map(nameOf),
);
seen.deleted = (await client.delete({ labels }, { compact: false })).runs.length;

console.log(JSON.stringify(seen));
stop.abort();
await serving;
