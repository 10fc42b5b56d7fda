"""The worker, with the agents that it serves."""

import asyncio

from chidori_client import Client, Retry, RunCancelled, chidori

MODEL = "openai:test-model"
TURNS_PER_JOURNAL = 3


@chidori.tool
def charge(text):
    return chidori.run_id


@chidori.tool(name="refund")
def pay_back():
    return "refunded"


@chidori.tool(idempotent=True)
async def clean_up():
    return "cleaned"


def fail_once():
    if chidori.attempt == 1:
        raise ConnectionError("the first attempt fails")


async def order(input):
    text = await chidori.step("read", input["text"].upper)
    await chidori.step("connect", fail_once, retry=Retry(backoff=0.01))
    await chidori.sleep(0.01)
    async with chidori.timeout(3600):
        said, streamed, page = await asyncio.gather(
            chidori.prompt(text, model=MODEL),
            stream(text),
            chidori.http("GET", f"{input['site']}/flaky", retry=Retry(attempts=60, backoff=0.01, factor=1)),
        )
    return [said, streamed, page.status, await charge(text)]


async def stream(text):
    return "".join([delta.text async for delta in chidori.stream(text, model=MODEL) if delta.kind == "text"])


async def conversation(history):
    try:
        for _ in range(TURNS_PER_JOURNAL):
            message = await chidori.wait_signal("say")
            history.append([message.payload, await stream(message.payload)])
            await message.reply(len(history))
    except RunCancelled:
        await clean_up()
        raise
    await chidori.continue_with(history)


async def refund(input):
    await chidori.input("Pay it back?", timeout=3600)
    return await pay_back()


async def tick(input):
    return await chidori.step("tick", int)


async def listener(input):
    await chidori.wait_signal("never")


async def serve():
    async with Client() as client:
        await client.serve({agent.__name__: agent for agent in (order, conversation, refund, tick, listener)})


asyncio.run(serve())
