/** The types of what is sent to a model, and of what it replies. */

/**
 * One part of a message, such as text, an image or a tool call. A `native` block is in a provider's own format, and is
 * passed through. The keys are in snake_case, because blocks are recorded as they are.
 */
export type Block =
  | { type: "text"; text: string; citations?: unknown[] }
  | { type: "image"; url?: string; data?: Uint8Array; media_type?: string }
  | { type: "reasoning"; text: string; signature?: string }
  | ({ type: "tool_call" } & ToolCall)
  | { type: "tool_result"; id: string; content: string | Block[]; is_error?: boolean }
  | { type: "native"; api: string; block: unknown };

/** One turn of a conversation. */
export interface Message {
  role: "user" | "assistant" | "system";
  content: string | Block[];
}

/** A model's request to use a tool. */
export interface ToolCall {
  /** The id that the `tool_result` block must repeat. */
  id: string;
  name: string;
  /** The arguments. They are a string if the model wrote something that is not a JSON object. */
  input: Record<string, unknown> | string;
}

/** A piece of a streamed reply. After a `reset`, discard the earlier pieces: a new attempt follows. */
export interface Delta {
  kind: "text" | "reasoning" | "tool_call" | "reset";
  text: string;
}

/** The tokens that a turn used. The counts do not overlap: `inputTokens` leaves out cache reads and writes. */
export interface Usage {
  inputTokens: number;
  outputTokens: number;
  cacheCreationTokens: number;
  cacheReadTokens: number;
}

/** One turn of a model, as `chidori.respond` returns it. */
export interface Reply {
  model: string;
  /** The text blocks, joined. */
  text: string;
  /** Every part of the reply, in order. */
  blocks: Block[];
  /** The tools that the model wants to use, in its order. */
  toolCalls: ToolCall[];
  /** `end_turn`, `tool_use`, `stop_sequence`, `max_tokens`, or the provider's own word. */
  stopReason: string;
  usage: Usage;
  /** The turn's cost in US dollars, or null if the model's price is unknown. */
  costUsd: number | null;
  /** This turn as a message, to append to the conversation. */
  message: Message;
}

/** How to serve one tool call: with a tool of the agent's, with an MCP tool, or by telling the model of an error. */
export interface ToolUse {
  tool?: string;
  mcp_tool?: string;
  error?: string;
}

/** What the daemon tells a tool loop to do with a reply. */
export type NextStep =
  | { action: "answer"; key?: string }
  | { action: "use_tools"; tools: ToolUse[] }
  | { action: "continue" }
  | { action: "fail"; message: string };

/** The result of a `prompt` call, as the journal has it. */
export interface PromptResult {
  model: string;
  content: Block[];
  stop_reason: string;
  usage: Record<string, number>;
  cost_usd: number | null;
  next?: NextStep;
}

export function replyOf({ model, content, stop_reason, usage, cost_usd }: PromptResult): Reply {
  return {
    model,
    text: content.map((block) => (block.type === "text" ? block.text : "")).join(""),
    blocks: content,
    toolCalls: content
      .filter((block) => block.type === "tool_call")
      .map(({ id, name, input }) => ({ id, name, input })),
    stopReason: stop_reason,
    usage: {
      inputTokens: usage.input_tokens ?? 0,
      outputTokens: usage.output_tokens ?? 0,
      cacheCreationTokens: usage.cache_creation_tokens ?? 0,
      cacheReadTokens: usage.cache_read_tokens ?? 0,
    },
    costUsd: cost_usd,
    message: { role: "assistant", content },
  };
}
