// A worker and a back end. The back end has the worker's run count, one ask at a time.
import fs from "node:fs";
import { setTimeout } from "node:timers/promises";
import { chidori, Client, defineTool } from "chidori-client";

const tools = [];
const add = defineTool({ name: "add", parameters: { type: "object" }, run: ({ number }) => tools.push(number) && number });

async function counter() {
  let total = 0;
  for (let message; (message = await chidori.waitSignal("add")).payload; ) {
    total = await add({ number: total + message.payload });
    await message.reply(total);
  }
  return total;
}

async function repliesSeen() {
  const seqs = [];
  for await (const event of client.watch("counter", { functions: ["reply"] })) {
    if (event.kind === "call" && event.state === "completed") seqs.push(event.seq);
  }
  return seqs;
}

const [client, stop] = [new Client(), new AbortController()];
const serving = client.serve({ counter }, { signal: stop.signal });
const attached = client.run(async () => (await chidori.waitSignal("go")).payload, null, { id: "bystander" });
await client.start("counter", null, { id: "counter" });
const [replies, result] = [repliesSeen(), client.result("counter")];
while (!fs.existsSync("stop")) {
  fs.appendFileSync("counted", `${await client.ask("counter", "add", 1)}\n`);
  await setTimeout(50);
}
await client.signal("counter", "add", 0);
await client.signal("bystander", "go", "went");
console.log(JSON.stringify({ result: await result, tools, replies: await replies, attached: await attached }));
stop.abort();
await serving;
