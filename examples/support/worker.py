"""The agents, and the worker that runs them. Each conversation is one run, which lives until it is closed."""

import asyncio
import re

import shop

from chidori_client import Client, Denied, Retry, RunCancelled, chidori

SYSTEM = "You are a shop's support agent. Be brief. A note in brackets says what the shop has done."
TURNS_PER_JOURNAL = 20
MESSAGES_REMEMBERED = 20
REFUND_REQUESTS_PER_DAY = 3

open_ticket = chidori.tool(shop.open_ticket, idempotent=True)
close_ticket = chidori.tool(shop.close_ticket, idempotent=True)


@chidori.tool(idempotent=True, retry=Retry(attempts=5, backoff=0.2, on=ConnectionError))
def refund(order: str, cents: int) -> None:
    # The key belongs to the order, so that asking twice does not pay twice.
    shop.pay_back(order, cents, idempotency_key=f"refund-{order}")


async def conversation(input: dict) -> None:
    customer, history = input["customer"], input.get("history", [])
    try:
        await open_ticket(chidori.run_id)
        for _ in range(TURNS_PER_JOURNAL):
            message = await chidori.wait_signal("message")
            await message.reply(await answer(customer, str(message.payload), history))
        # A fresh journal keeps the replay after a restart short, however long the conversation gets.
        await chidori.continue_with({"customer": customer, "history": history[-MESSAGES_REMEMBERED:]})
    except RunCancelled:
        await close_ticket(chidori.run_id)
        raise


async def answer(customer: int, text: str, history: list[dict]) -> str:
    if asked := re.search(r"refund (?:order )?([A-Z]\d+)", text, re.IGNORECASE):
        text += f" [{await try_refund(customer, asked[1].upper())}]"
    history.append({"role": "user", "content": text})
    stream = chidori.stream(history, system=SYSTEM)
    async for _ in stream:
        pass  # Whoever follows the run gets these pieces.
    history.append(stream.response.message)
    return stream.response.text


async def try_refund(customer: int, order: str) -> str:
    """Refund an order if the shop's rules allow it, and return a note that says what happened."""
    if order not in shop.PRICES_IN_CENTS:
        return f"there is no order {order}"
    # The update is atomic, so the limit holds across all of the customer's conversations.
    requests = await chidori.memory.update(str(customer), lambda count: count + 1, 0, namespace="refund-requests")
    if requests > REFUND_REQUESTS_PER_DAY:
        return "no more refunds today"
    try:
        await refund(order, shop.PRICES_IN_CENTS[order])  # policy.toml holds a large one for approval.
    except Denied:
        return "the refund was declined"
    return f"order {order} was refunded"


async def nightly(input: dict) -> dict:
    """Give every customer a new day's refund requests."""
    return {"customers": await chidori.memory.clear(namespace="refund-requests")}


async def serve() -> None:
    async with Client() as client:
        await client.serve({"conversation": conversation, "nightly": nightly}, version="1", concurrency=200)


if __name__ == "__main__":
    asyncio.run(serve())
