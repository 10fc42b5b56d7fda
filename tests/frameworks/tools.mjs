// The tool that each script has, and a place at which the test can kill it.
import fs from "node:fs";
import { setTimeout } from "node:timers/promises";
import { defineTool } from "chidori-client";

export const send = defineTool({
  name: "send",
  parameters: { type: "object", properties: { text: { type: "string" } } },
  run: ({ text }) => {
    fs.appendFileSync("effects", `${text}\n`);
    return "receipt-1";
  },
});

export async function hold() {
  if (!fs.existsSync("open-hold")) {
    fs.writeFileSync("at-hold", "");
    await setTimeout(600_000);
  }
}
