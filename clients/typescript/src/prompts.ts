/** Asking a model: one turn, a stream, or a whole tool loop. */

import { readFileSync } from "node:fs";
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { type Caller, type Keyed, refuseUnknown, seconds } from "./calls.js";
import { ChidoriError, InvalidCall, InvalidValue, messageOf, ReplyError, RunStopped } from "./errors.js";
import { causeSeq } from "./failures.js";
import type { Call } from "./open-call.js";
import {
  type Block,
  type Delta,
  type Message,
  type PromptResult,
  type Reply,
  replyOf,
  type ToolCall,
} from "./replies.js";
import { type JsonSchema, Schema } from "./schemas.js";
import { Streamed } from "./streams.js";
import { listTools, type Tool, type ToolDescription, type Usable, usableOf } from "./tools.js";
import { encode, isRecord, parseJson } from "./values.js";

interface ModelOptions extends Keyed {
  model?: string;
  system?: string;
  maxTokens?: number;
  temperature?: number;
  cache?: boolean;
  timeoutMs?: number;
  /** Passed to the provider as they are. */
  options?: Record<string, unknown>;
}

export interface RespondOptions extends ModelOptions {
  tools?: readonly ToolDescription[];
  schema?: JsonSchema;
}

export interface PromptOptions extends ModelOptions {
  /** Tools from `defineTool`, and the names of MCP servers or of their tools. */
  tools?: readonly (Tool | string)[];
  /** 10 by default. */
  maxTurns?: number;
  /** Paths and URLs. */
  images?: readonly string[];
}

export type Shaped = { schema?: JsonSchema | StandardSchemaV1; jsonSchema?: JsonSchema };
export type Messages = string | readonly Message[];

export function turn(caller: Caller, messages: Messages, given: RespondOptions, stream = false): Call {
  const {
    model,
    system,
    tools = [],
    schema,
    maxTokens,
    temperature,
    cache,
    timeoutMs,
    options,
    key,
    ...others
  } = given;
  refuseUnknown(others);
  const described = tools.map(({ name, description, inputSchema }) => ({
    name,
    description,
    input_schema: inputSchema,
  }));
  const args = {
    model,
    system,
    tools: described.length ? described : null,
    schema,
    max_tokens: maxTokens,
    temperature,
    cache: cache || null,
    stream: stream || null,
    timeout_s: seconds(timeoutMs),
    options,
    messages: typeof messages === "string" ? [{ role: "user", content: messages }] : messages,
  };
  return caller.message("prompt", args, key);
}

export async function respond(caller: Caller, messages: Messages, options: RespondOptions): Promise<Reply> {
  return replyOf(await caller.send(turn(caller, messages, options)));
}

export async function converse(caller: Caller, text: string, given: PromptOptions & Shaped): Promise<unknown> {
  const { tools: wanted = [], maxTurns = 10, images = [], schema, jsonSchema, ...options } = given;
  if (typeof text !== "string") throw new InvalidCall("prompt takes a string; for a list of messages, use respond");
  if (!(maxTurns >= 1)) throw new InvalidCall("maxTurns must be at least 1");
  const tools = new Map<string, Usable & { description: ToolDescription }>();
  for (const tool of wanted)
    if (typeof tool !== "string") tools.set(tool.name, { ...usableOf(tool), description: tool });
  const names = wanted.filter((tool) => typeof tool === "string");
  for (const listed of names.length ? await listTools(caller, names) : []) {
    const short = providerName(listed.name.slice(listed.name.indexOf(".") + 1));
    const name = tools.has(short) ? providerName(listed.name) : short;
    tools.set(name, {
      description: { ...listed, name },
      check: (value) => ({ value }),
      use: (_, args) => caller.call("call_tool", { name: listed.name, args }),
    });
  }
  const shape = schema && new Shape(new Schema(schema, jsonSchema));
  const asked = { ...options, tools: [...tools.values()].map((tool) => tool.description), schema: shape?.json };
  const content: Message["content"] = images.length ? [...images.map(image), { type: "text", text }] : text;
  const messages: Message[] = [{ role: "user", content }];
  for (let turns = 1; ; turns++) {
    const reply = await respond(caller, messages, asked);
    if (["max_tokens", "refusal"].includes(reply.stopReason) && (shape || reply.toolCalls.length)) {
      throw replyError(`the reply is incomplete: it stopped for ${reply.stopReason}`, reply);
    }
    if (!reply.toolCalls.length && reply.stopReason !== "pause_turn") return shape ? shape.parse(reply) : reply.text;
    // A tool whose result the model would never see must not run.
    if (turns >= maxTurns) throw replyError(`the model still wants tools after maxTurns=${maxTurns}`, reply);
    messages.push(reply.message);
    // One after another: tools have effects, and the model may have meant their order.
    const results: Block[] = [];
    for (const call of reply.toolCalls) results.push(await runTool(caller, tools, call));
    if (results.length) messages.push({ role: "user", content: results });
  }
}

/** Iterate over it for deltas; `reply` is there once they have ended. Leaving the loop early cancels it. */
export class ReplyStream implements AsyncIterable<Delta> {
  #call: Streamed<PromptResult>;

  constructor(caller: Caller, message: Call) {
    this.#call = new Streamed(caller, message);
  }

  get reply(): Reply {
    if (!this.#call.result) throw new ChidoriError("the stream has not ended; iterate over it first");
    return replyOf(this.#call.result);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Delta, void> {
    try {
      for (let delta = await this.#call.next(); delta; delta = await this.#call.next()) {
        yield { kind: delta.kind as Delta["kind"], text: delta.text };
      }
    } finally {
      this.#call.cancel();
    }
  }
}

/** Providers want an object at the top of a schema, so others are wrapped. */
class Shape {
  readonly json: JsonSchema;
  #isWrapped: boolean;

  constructor(private readonly schema: Schema) {
    const { $defs, ...value } = schema.json;
    this.#isWrapped = (value.type ?? (value.properties && "object")) !== "object";
    this.json = this.#isWrapped ? { type: "object", properties: { value }, required: ["value"], $defs } : schema.json;
  }

  async parse(reply: Reply): Promise<unknown> {
    const misfit = (problem: string) => replyError(`the reply does not fit the schema: ${problem}`, reply);
    let value: unknown;
    try {
      value = parseJson(reply.text);
    } catch {
      throw misfit("it is not JSON"); // The parser's own message varies with Node's version.
    }
    if (this.#isWrapped) {
      if (!isRecord(value) || !("value" in value)) throw misfit("it has no value");
      value = value.value;
    }
    const checked = await this.schema.check(value);
    if (checked.problem !== undefined) throw misfit(checked.problem);
    return checked.value;
  }
}

/** Whatever goes wrong is told to the model, which may know what to do about it. */
async function runTool(caller: Caller, tools: Map<string, Usable>, { id, name, input }: ToolCall): Promise<Block> {
  const failed = (content: string): Block => ({ type: "tool_result", id, is_error: true, content });
  const tool = tools.get(name);
  if (!tool) return failed(`there is no tool ${name}; there are: ${[...tools.keys()].join(", ")}`);
  if (typeof input === "string") return failed("the arguments are not a JSON object");
  // A copy, since the tool may change its arguments, and these are part of the next turn.
  const checked = await tool.check(structuredClone(input));
  if (checked.problem !== undefined) return failed(`invalid arguments: ${checked.problem}`);
  try {
    const value = await tool.use(caller, input, checked.value);
    return { type: "tool_result", id, content: typeof value === "string" ? value : encode(value, name).toString() };
  } catch (error) {
    const isAgentsFault = (error instanceof InvalidCall || error instanceof InvalidValue) && !causeSeq(error);
    if (!(error instanceof Error) || error instanceof RunStopped || isAgentsFault) throw error;
    return failed(`${error.name}: ${error.message}`);
  }
}

function providerName(name: string): string {
  return name.replace(/[^A-Za-z0-9_-]/gu, "_").slice(0, 64);
}

function replyError(message: string, reply: Reply): ReplyError {
  return Object.assign(new ReplyError(message), { text: reply.text });
}

function image(path: string): Block {
  if (/^https?:\/\//.test(path)) return { type: "image", url: path };
  const ending = /\.(png|jpe?g|gif|webp)$/i.exec(path)?.[1]?.toLowerCase();
  if (!ending)
    throw new InvalidCall(`${path} is not named like an image; use a .png, .jpg, .gif or .webp file, or a URL`);
  try {
    return { type: "image", media_type: `image/${ending.replace("jpg", "jpeg")}`, data: readFileSync(path) };
  } catch (error) {
    throw new InvalidCall(`cannot read the image: ${messageOf(error)}`);
  }
}
