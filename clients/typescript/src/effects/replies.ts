/** What a model is told, and what it says. Blocks keep the protocol's spelling, since they are recorded as they are. */

export type Block =
  | { type: "text"; text: string; citations?: unknown[] }
  | { type: "image"; url?: string; data?: Uint8Array; media_type?: string }
  | { type: "reasoning"; text: string; signature?: string }
  | ({ type: "tool_call" } & ToolCall)
  | { type: "tool_result"; id: string; content: string | Block[]; is_error?: boolean }
  | { type: "native"; api: string; block: unknown };

export interface Message {
  role: "user" | "assistant" | "system";
  content: string | Block[];
}

export interface ToolCall {
  id: string;
  name: string;
  /** A string if the model wrote something that is not a JSON object. */
  input: Record<string, unknown> | string;
}

/** A piece of a streamed reply. After a `reset`, discard the earlier pieces: a new attempt follows. */
export interface Delta {
  kind: "text" | "reasoning" | "tool_call" | "reset";
  text: string;
}

/** The counts do not overlap: `inputTokens` leaves out cache reads and writes. */
export interface Usage {
  inputTokens: number;
  outputTokens: number;
  cacheCreationTokens: number;
  cacheReadTokens: number;
}

/** One turn of a model. */
export interface Reply {
  model: string;
  text: string;
  blocks: Block[];
  toolCalls: ToolCall[];
  stopReason: string;
  usage: Usage;
  /** Null if the price is unknown. */
  costUsd: number | null;
  /** This turn, to append to the conversation. */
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
