"""A worker, an attached agent and a back end. The back end has the worker's run count, one ask at a time."""

import asyncio
import json
import os

import httpx

from chidori_client import Client, chidori

tools_run, gateway_urls = [], set()


@chidori.tool
def add(number):
    tools_run.append(number)
    return number


async def counter():
    total = 0
    while (message := await chidori.wait_signal("add")).payload:
        total = await add(total + message.payload)
        await message.reply(total)
    return total


async def ask_the_model():
    """The blocking client holds up the event loop, which the gateway's tunnel must not need."""
    gateway_urls.add(url := chidori.gateway.openai_base_url)
    body = {"model": "echo", "messages": [{"role": "user", "content": "Hi"}]}
    answer = httpx.post(
        f"{url}/chat/completions", json=body, headers={"x-api-key": chidori.gateway.api_key}, timeout=60
    )
    return answer.json()["choices"][0]["message"]["content"]


async def bystander():
    before = await ask_the_model()
    await chidori.wait_signal("go")
    return [before, await ask_the_model()]


async def replies_seen(client):
    events = [event async for event in client.watch("counter", functions=["reply"])]
    return [event.seq for event in events if event.kind == "call" and event.state == "completed"]


async def main():
    async with Client() as client:
        serving = asyncio.create_task(client.serve({"counter": counter}))
        attached = asyncio.create_task(client.run(bystander, id="bystander"))
        await client.start("counter", id="counter")
        watching, result = asyncio.create_task(replies_seen(client)), asyncio.create_task(client.result("counter"))
        while not gateway_urls:
            await asyncio.sleep(0.01)
        while not os.path.exists("stop"):
            total = await client.ask("counter", "add", 1)
            with open("counted", "a") as counted:
                print(total, file=counted)
            await asyncio.sleep(0.05)
        await client.signal("counter", "add", 0)
        await client.signal("bystander", "go")
        seen = {"result": await result, "tools": tools_run, "replies": await watching, "model": await attached}
        print(json.dumps(seen | {"gateways": len(gateway_urls)}))
        serving.cancel()


asyncio.run(main())
