/** Asks a model: for one turn, for a stream, or for a whole tool loop. */

import { readFileSync } from "node:fs";
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { causeSeq } from "../codec/failures.js";
import { encode, isRecord, parseJson } from "../codec/values.js";
import { ChidoriError, InvalidCall, InvalidValue, messageOf, ReplyError, RunStopped } from "../errors.js";
import type { Call } from "../runtime/messages.js";
import type { Caller } from "./caller.js";
import { type Keyed, refuseUnknown, seconds } from "./options.js";
import {
  type Block,
  type Delta,
  type Message,
  type PromptResult,
  type Reply,
  replyOf,
  type ToolCall,
  type ToolUse,
} from "./replies.js";
import { type JsonSchema, Schema } from "./schemas.js";
import { Streamed } from "./streams.js";
import { runnerOf, type Tool, type ToolDescription, type ToolRunner } from "./tools.js";

interface ModelOptions extends Keyed {
  /** The model to ask. By default the run's model. */
  model?: string;
  /** The system prompt. */
  system?: string;
  /** The most tokens that the reply may have. */
  maxTokens?: number;
  temperature?: number;
  /** Asks Anthropic to cache the prompt. This is the default for a call with tools. */
  cache?: boolean;
  /** How long the provider may take. */
  timeoutMs?: number;
  /** Further fields of the provider's request, which are passed on unchanged. */
  options?: Record<string, unknown>;
}

/** The options of `chidori.respond` and `chidori.stream`. */
export interface RespondOptions extends ModelOptions {
  /** The tools that the model may ask for. Running them is up to the agent. */
  tools?: readonly ToolDescription[];
  /** A JSON Schema that the model is asked to follow in its reply. */
  schema?: JsonSchema;
}

/** The options of `chidori.prompt`. */
export interface PromptOptions extends ModelOptions {
  /** The tools that the model may use: tools from `defineTool`, and the names of MCP servers or of their tools. */
  tools?: readonly (Tool | string)[];
  /** How many turns the tool loop may take, 10 by default. */
  maxTurns?: number;
  /** Images to send with the prompt, as paths or URLs. */
  images?: readonly string[];
}

/** The options with which `chidori.prompt` returns a checked value in place of text. */
export type Shaped = { schema?: JsonSchema | StandardSchemaV1; jsonSchema?: JsonSchema };
/** A conversation, or the text of a single message from the user. */
export type Messages = string | readonly Message[];

/** The arguments that only a tool loop sends. */
type LoopArgs = { mcp_tools?: unknown[]; answer_schema?: JsonSchema };

/** Builds the call for one turn of a model. */
export function promptMessage(
  caller: Caller,
  messages: Messages,
  given: RespondOptions,
  stream = false,
  loop?: LoopArgs,
): Call {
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
    mcp_tools: loop?.mcp_tools?.length ? loop.mcp_tools : null,
    schema,
    answer_schema: loop?.answer_schema,
    max_tokens: maxTokens,
    temperature,
    cache,
    stream: stream || null,
    timeout_s: seconds(timeoutMs),
    options,
    messages: typeof messages === "string" ? [{ role: "user", content: messages }] : messages,
  };
  return caller.message("prompt", args, key);
}

export async function respond(caller: Caller, messages: Messages, options: RespondOptions): Promise<Reply> {
  return replyOf(await caller.send(promptMessage(caller, messages, options)));
}

/**
 * Asks the model, runs the tools that it wants, and repeats until it answers. The daemon judges each reply, and says in
 * `next` what to do with it, so that every SDK behaves alike.
 */
export async function runToolLoop(caller: Caller, text: string, given: PromptOptions & Shaped): Promise<unknown> {
  const { tools: wanted = [], maxTurns = 10, images = [], schema, jsonSchema, ...options } = given;
  if (typeof text !== "string") throw new InvalidCall("prompt takes a string; for a list of messages, use respond");
  if (!(maxTurns >= 1)) throw new InvalidCall("maxTurns must be at least 1");
  const tools = new Map<string, ToolRunner & { description: ToolDescription }>();
  for (const tool of wanted)
    if (typeof tool !== "string") tools.set(tool.name, { ...runnerOf(tool), description: tool });
  const names = wanted.filter((tool) => typeof tool === "string");
  const mcpTools = names.length ? await caller.call<unknown[]>("list_tools", { names }) : [];
  const shape = schema && new Schema(schema, jsonSchema);
  const asked = { ...options, tools: [...tools.values()].map((tool) => tool.description) };
  const loop = { mcp_tools: mcpTools, answer_schema: shape?.json };
  const content: Message["content"] = images.length ? [...images.map(image), { type: "text", text }] : text;
  const messages: Message[] = [{ role: "user", content }];
  for (let turns = 1; ; turns++) {
    const result: PromptResult = await caller.send(promptMessage(caller, messages, asked, false, loop));
    const reply = replyOf(result);
    const step = result.next ?? { action: "answer" };
    if (step.action === "fail") throw replyError(step.message, reply);
    if (step.action === "answer") {
      if (reply.toolCalls.length) {
        throw new ChidoriError("the daemon is older than this SDK; run `chidorictl daemon restart`");
      }
      return shape ? parse(reply, shape, step.key) : reply.text;
    }
    // A tool whose result the model would never see must not run.
    if (turns >= maxTurns) throw replyError(`the model still wants tools after maxTurns=${maxTurns}`, reply);
    messages.push(reply.message);
    if (step.action === "use_tools") {
      // Tools run one after another. They have side effects, and the model may have meant their order.
      const results: Block[] = [];
      for (const [index, call] of reply.toolCalls.entries()) {
        results.push(await runTool(caller, tools, call, step.tools[index] ?? {}));
      }
      messages.push({ role: "user", content: results });
    }
  }
}

/**
 * A model's reply as it arrives. Read its deltas with `for await`; after that, `reply` has the whole turn. Leaving the
 * loop early cancels the request.
 */
export class ReplyStream implements AsyncIterable<Delta> {
  #call: Streamed<PromptResult>;

  constructor(caller: Caller, message: Call) {
    this.#call = new Streamed(caller, message);
  }

  /** The whole turn. Reading it before the stream has ended throws. */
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

/** Parses a reply as JSON and checks it. With a `key`, the reply is an object that has the answer under that key. */
async function parse(reply: Reply, schema: Schema, key?: string): Promise<unknown> {
  const misfit = (problem: string) => replyError(`the reply does not fit the schema: ${problem}`, reply);
  let value: unknown;
  try {
    value = parseJson(reply.text);
  } catch {
    throw misfit("it is not JSON"); // The parser's own message varies with Node's version.
  }
  if (key) {
    if (!isRecord(value) || !(key in value)) throw misfit(`it has no ${key}`);
    value = value[key];
  }
  const checked = await schema.check(value);
  if (checked.problem !== undefined) throw misfit(checked.problem);
  return checked.value;
}

/**
 * Runs one tool call, and returns the result for the model. A tool's error becomes a result too, since the model may
 * know what to do about it. Only a stopped run, or a mistake in the agent's own code, throws.
 */
async function runTool(caller: Caller, tools: Map<string, ToolRunner>, call: ToolCall, use: ToolUse): Promise<Block> {
  const { id, name, input } = call;
  const failed = (content: string): Block => ({ type: "tool_result", id, is_error: true, content });
  const tool = use.mcp_tool ? mcpTool(use.mcp_tool) : tools.get(use.tool ?? "");
  // A lax replay may name a tool that the agent no longer has.
  if (!tool) return failed(use.error ?? `there is no tool ${name}`);
  // The tool gets a copy. It might change its arguments, and the originals are part of the next turn.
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

function mcpTool(name: string): ToolRunner {
  return { check: (value) => ({ value }), use: (caller, args) => caller.call("call_tool", { name, args }) };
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
