import { openai } from "@ai-sdk/openai";
import { jsonSchema, stepCountIs, streamText, tool } from "ai";
import { hold, send } from "./tools.mjs";

const { textStream } = streamText({
  model: openai("m"),
  prompt: process.env.PROMPT ?? "Say hi.",
  tools: { send: tool({ inputSchema: jsonSchema(send.inputSchema), execute: send }) },
  stopWhen: stepCountIs(3),
});
for await (const text of textStream) {
  process.stdout.write(text);
  await hold();
}
