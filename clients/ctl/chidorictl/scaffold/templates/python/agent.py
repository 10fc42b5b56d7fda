"""A support agent. The daemon records each `await`, so after a crash the run goes on from where it was."""

from dataclasses import dataclass
from typing import Literal

import shop

from chidori_client import Denied, chidori, run

TRIAGE = "You work in a shop's support team. Refund an order only if it arrived broken, or never arrived."
REPLY = "Write a short, kind reply to the customer. Search the help pages for any fact that you need."


@dataclass
class Ticket:
    order: str
    message: str


@dataclass
class Decision:
    action: Literal["refund", "answer"]
    reason: str


@dataclass
class Outcome:
    refunded_cents: int
    reply: str


# A tool is subject to policy.toml. An idempotent one is safe to run again if a crash interrupts it.
@chidori.tool(idempotent=True)
def refund(order: str, cents: int) -> str:
    """Refund an order, and return the receipt."""
    return shop.refund(order, cents, idempotency_key=chidori.idempotency_key)


@chidori.tool(idempotent=True)
def search_help(query: str) -> list[str]:
    """Search the shop's help pages."""
    return shop.search_help(query)


async def main(ticket: Ticket) -> Outcome:
    # A step is work that is safe to repeat, such as a lookup.
    order = await chidori.step("find order", shop.find_order, ticket.order)
    facts = f"The customer bought a {order.item}, and writes: {ticket.message}"

    # The model decides whether to refund, and the code decides how much.
    decision = await chidori.prompt(facts, system=TRIAGE, schema=Decision)
    refunded_cents = 0
    if decision.action == "refund":
        try:
            receipt = await refund(ticket.order, order.cents)
            refunded_cents = order.cents
            facts += f"\nWe have refunded it, with receipt {receipt}."
        except Denied:
            facts += "\nWe cannot refund it."

    # Here the model chooses its own calls, until it has an answer.
    reply = await chidori.prompt(facts, system=REPLY, tools=[search_help])
    return Outcome(refunded_cents, reply)


if __name__ == "__main__":
    run(main)
