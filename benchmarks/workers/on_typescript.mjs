// The worker for chidorid, on the TypeScript SDK with its defaults. It does what agent.py does, but for chats.

import { createHash, randomBytes } from "node:crypto";
import { writeSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Client, chidori } from "chidori-client";

const { HANG_AT, RESUME, STEPS } = process.env;
const hangAt = Number(HANG_AT ?? -1);
let hasRunStep = false;

/** Reads the clock that Python's `time.monotonic` reads. */
const monotonic = () => Number(process.hrtime.bigint()) / 1e9;

function report(event, facts = {}) {
  writeSync(1, `${JSON.stringify({ event, at: monotonic(), ...facts })}\n`);
}

function text(seed, size) {
  return createHash("shake128", { outputLength: (size * 3) / 4 }).update(String(seed)).digest("base64");
}

async function step(index, _said) {
  if (index === hangAt || (RESUME && !hasRunStep)) report("step", { index });
  hasRunStep = true;
  if (index === hangAt) await sleep(3_600_000);
  return { role: "assistant", content: randomBytes(750).toString("base64") };
}

async function main({ steps }) {
  if (RESUME) report("replaying");
  for (let index = 0; index < steps; index++) await chidori.step("step", step, index, text(index, 200));
}

const client = new Client();
const run = (id, steps) => client.run(main, { steps }, { id });

report("ready");
if (RESUME) await run(RESUME, Number(STEPS));
for await (const line of createInterface({ input: process.stdin })) {
  const [job, started] = [JSON.parse(line), monotonic()];
  await Promise.all(Array.from({ length: job.runs }, (_, k) => run(`${job.name}-${k}`, job.steps)));
  report("done", { seconds: monotonic() - started });
}
