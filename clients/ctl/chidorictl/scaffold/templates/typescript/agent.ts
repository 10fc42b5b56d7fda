/** A support agent. The daemon records each `await`, so after a crash the run goes on from where it was. */

import { chidori, Denied, defineTool, run } from "chidori-client";
import { z } from "zod";
import * as shop from "./shop.js";

const TRIAGE = "You work in a shop's support team. Refund an order only if it arrived broken, or never arrived.";
const REPLY = "Write a short, kind reply to the customer. Search the help pages for any fact that you need.";

const Ticket = z.object({ order: z.string(), message: z.string() });
const Decision = z.object({ action: z.enum(["refund", "answer"]), reason: z.string() });

// A tool is subject to policy.toml. An idempotent one is safe to run again if a crash interrupts it.
const refund = defineTool({
  name: "refund",
  description: "Refund an order, and return the receipt.",
  parameters: z.object({ order: z.string(), cents: z.number() }),
  idempotent: true,
  run: ({ order, cents }) => shop.refund(order, cents, chidori.idempotencyKey),
});

const searchHelp = defineTool({
  name: "search_help",
  description: "Search the shop's help pages.",
  parameters: z.object({ query: z.string() }),
  idempotent: true,
  run: ({ query }) => shop.searchHelp(query),
});

run(async (input) => {
  const ticket = Ticket.parse(input);

  // A step is work that is safe to repeat, such as a lookup.
  const order = await chidori.step("find order", shop.findOrder, ticket.order);
  let facts = `The customer bought a ${order.item}, and writes: ${ticket.message}`;

  // The model decides whether to refund, and the code decides how much.
  const decision = await chidori.prompt(facts, { system: TRIAGE, schema: Decision });
  let refundedCents = 0;
  if (decision.action === "refund") {
    try {
      const receipt = await refund({ order: ticket.order, cents: order.cents });
      refundedCents = order.cents;
      facts += `\nWe have refunded it, with receipt ${receipt}.`;
    } catch (error) {
      if (!(error instanceof Denied)) throw error;
      facts += "\nWe cannot refund it.";
    }
  }

  // Here the model chooses its own calls, until it has an answer.
  const reply = await chidori.prompt(facts, { system: REPLY, tools: [searchHelp] });
  return { refunded_cents: refundedCents, reply };
});
