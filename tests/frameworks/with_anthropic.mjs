import Anthropic from "@anthropic-ai/sdk";
import { hold, send } from "./tools.mjs";

const client = new Anthropic();
const messages = [{ role: "user", content: "Say hi." }];
const request = { model: "m", max_tokens: 99, messages, tools: [{ name: "send", input_schema: send.inputSchema }] };
const { content } = await client.messages.create(request);
const result = { type: "tool_result", tool_use_id: content[0].id, content: await send(content[0].input) };
messages.push({ role: "assistant", content }, { role: "user", content: [result] });
for await (const event of client.messages.stream(request)) {
  process.stdout.write(event.delta?.text ?? "");
  await hold();
}
