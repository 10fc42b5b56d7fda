/** The conformance language, interpreted through the TypeScript SDK. */

import { appendFileSync, existsSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import * as sdk from "chidori-client";
import { chidori, defineTool, run, type Signal } from "chidori-client";
import { build, describe } from "./values.js";

type Op = { op: string; [key: string]: any };

const KINDS = {
  InvalidValue: sdk.InvalidValue,
  InvalidCall: sdk.InvalidCall,
  NotFound: sdk.NotFound,
  Timeout: sdk.TimeoutError,
  FileNotFound: sdk.FileNotFoundError,
  TemplateError: sdk.TemplateError,
  ProviderError: sdk.ProviderError,
  ReplyError: sdk.ReplyError,
  Rejected: sdk.Rejected,
  Denied: sdk.Denied,
  RunCancelled: sdk.RunCancelled,
};

const shout = defineTool({
  name: "shout",
  description: "Shout it.",
  parameters: {
    additionalProperties: false,
    properties: { text: { title: "Text", type: "string" } },
    required: ["text"],
    title: "shout",
    type: "object",
  },
  run: ({ text }: { text: string }) => text.toUpperCase(),
});

const pay = defineTool({
  name: "pay",
  description: "Pay.",
  parameters: {
    additionalProperties: false,
    properties: { cents: { title: "Cents", type: "integer" } },
    required: ["cents"],
    title: "pay",
    type: "object",
  },
  run({ cents }: { cents: number }) {
    appendFileSync(`${folder}/effects`, `paid ${cents}\n`);
    return "paid";
  },
});

const CALLS: Record<string, (args: any) => unknown> = {
  continue_with: ({ input }) => chidori.continueWith(input),
  uuid: () => chidori.uuid(),
  patched: ({ name }) => chidori.patched(name),
  log: ({ message }) => chidori.log(message),
  "workspace.write": ({ path, content }) => chidori.workspace.write(path, content),
  "workspace.read": ({ path }) => chidori.workspace.read(path),
  "memory.set": ({ key, value }) => chidori.memory.set(key, value),
  "memory.get": ({ key }) => chidori.memory.get(key),
  template: ({ source, vars }) => chidori.template(source, vars),
};

let folder = "";

const OPERATIONS: Record<string, (op: Op, last: unknown) => unknown> = {
  value: (op, last) => build(op.value, last),
  describe: (_, last) => describe(last),
  label: (op) => chidori.label(op.labels),
  add: (op) => chidori.memory.update<number>(op.key, (count) => (count ?? 0) + op.value),
  effect: (op) => appendFileSync(`${folder}/effects`, `${op.text}${op.keyed ? ` ${chidori.idempotencyKey}` : ""}\n`),
  gate({ name }) {
    if (existsSync(`${folder}/open-${name}`)) return;
    writeFileSync(`${folder}/reaching-${name}`, String(process.pid));
    renameSync(`${folder}/reaching-${name}`, `${folder}/at-${name}`);
    while (!existsSync(`${folder}/open-${name}`)) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
  },
  fail(op) {
    if (chidori.attempt < (op.before_attempt ?? Infinity)) throw new Error(op.message);
  },
  attempt: () => chidori.attempt,
  try: (op) =>
    block(op.do).catch((thrown: Error) => {
      const error = Object.entries(KINDS).find(([, kind]) => thrown instanceof kind)?.[0] ?? "other";
      const { message } = thrown;
      return "mentions" in op ? { error, mentions: message.includes(op.mentions) } : { error, message };
    }),
  all: (op) => Promise.all(op.each.map(block)),
  timeout: (op) => chidori.timeout(op.seconds * 1000, () => block(op.do)),
  async race(op) {
    const running = new Map<number, Promise<number>>();
    for (const [index, each] of op.each.entries()) running.set(index, block(each).then(() => index));
    const order: number[] = [];
    while (running.size) {
      const first = await Promise.race(running.values());
      running.delete(first);
      order.push(first);
    }
    return order;
  },
  step(op, last) {
    const named = { name: op.name, key: op.key, retry: retryOf(op.retry) };
    return chidori.step(named, (..._) => block(op.do), ...build(op.args ?? [], last));
  },
  tool(op, last) {
    const tool = defineTool({ name: op.name, idempotent: op.idempotent, retry: retryOf(op.retry), run: () => block(op.do) });
    return tool({ value: build(op.value, last) });
  },
  prompt(op, last) {
    const tools = [...(op.shout ? [shout] : []), ...(op.pay ? [pay] : []), ...(op.mcp ?? [])];
    return chidori.prompt(build(op.text, last), { model: op.model, tools, schema: op.schema });
  },
  async respond(op) {
    const options = { model: op.model, tools: [pay] };
    const stream = op.streamed ? chidori.stream(op.text, options) : undefined;
    for await (const _ of stream ?? []);
    const { text, toolCalls, costUsd } = stream?.reply ?? (await chidori.respond(op.text, options));
    return { text, calls: toolCalls.map(({ id, input }) => ({ id, input })), cost_usd: costUsd };
  },
  async stream(op, last) {
    let texts: string[] = [];
    for await (const delta of chidori.stream(build(op.text, last), { model: op.model })) {
      texts = delta.kind === "reset" ? [] : [...texts, delta.text];
    }
    return texts;
  },
  async http(op) {
    const { status, text } = await chidori.http(op.method, op.url, { body: op.body, retry: retryOf(op.retry) });
    return { status, body: text };
  },
  input: (op) => chidori.input(op.prompt, { default: op.default, timeoutMs: op.timeout && op.timeout * 1000 }),
  sleep: (op) => chidori.sleep(op.seconds * 1000),
  wait_signal: (op) => chidori.waitSignal(op.names).then(withoutSender),
  poll_signal: (op) => chidori.pollSignal(op.names).then(withoutSender),
  async reply(op) {
    const signal = await chidori.waitSignal(op.name);
    return signal?.reply(signal.payload);
  },
  wait_run: (op) => chidori.waitRun(op.name).then(({ status, output }) => ({ status, output })),
  async branch(op) {
    const outcomes = await chidori.branch(op.variants);
    if ("adopt" in op) await chidori.workspace.adopt(outcomes[op.adopt]);
    return outcomes.map(({ label, status, output }) => ({ label, status, output }));
  },
  exec: ({ command, cwd, env, stdin, timeout, retry }, last) =>
    chidori.exec(command, {
      cwd,
      env,
      stdin: stdin && build(stdin, last),
      timeoutMs: timeout && timeout * 1000,
      retry: retryOf(retry),
    }),
  call: (op, last) => CALLS[op.function](build(op.args ?? {}, last)),
};

function retryOf(retry: any): sdk.Retry | undefined {
  const on = retry?.only_timeouts ? [sdk.TimeoutError] : retry?.codes;
  return retry && { attempts: retry.attempts, backoffMs: retry.backoff * 1000, on };
}

function withoutSender(signal: Signal | null): unknown {
  return signal && { name: signal.name, payload: signal.payload };
}

async function resultsOf(ops: Op[]): Promise<unknown[]> {
  const results: unknown[] = [];
  for (const op of ops) results.push((await OPERATIONS[op.op](op, results.at(-1) ?? null)) ?? null);
  return results;
}

async function block(ops: Op[]): Promise<unknown> {
  return (await resultsOf(ops)).at(-1) ?? null;
}

run((input: { program?: Op[]; folder?: string }) => {
  folder = input.folder ?? "";
  return resultsOf(input.program ?? JSON.parse(readFileSync(`${folder}/program.json`, "utf8")));
});
