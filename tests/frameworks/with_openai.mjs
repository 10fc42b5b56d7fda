import OpenAI from "openai";
import { hold, send } from "./tools.mjs";

const client = new OpenAI();
const messages = [{ role: "user", content: "Say hi." }];
const tools = [{ type: "function", function: { name: "send", parameters: send.inputSchema } }];
const { message } = (await client.chat.completions.create({ model: "m", messages, tools })).choices[0];
const [call] = message.tool_calls;
messages.push(message, { role: "tool", tool_call_id: call.id, content: await send(JSON.parse(call.function.arguments)) });
for await (const chunk of await client.chat.completions.create({ model: "m", messages, stream: true })) {
  process.stdout.write(chunk.choices[0].delta.content ?? "");
  await hold();
}
