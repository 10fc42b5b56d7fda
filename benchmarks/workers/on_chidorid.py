"""The worker for chidorid, on the Python SDK with its defaults. The argument `blocking` selects the blocking API."""

import asyncio
import sys

import agent

from chidori_client import Client, chidori, sync


async def main(job: dict) -> None:
    conversation = agent.Conversation(job["chat"])
    for index in range(job["steps"]):
        conversation.hear(await chidori.step("step", agent.async_step, index, conversation.say(index)))


def blocking_main(job: dict) -> None:
    conversation = agent.Conversation(job["chat"])
    for index in range(job["steps"]):
        conversation.hear(sync.chidori.step("step", agent.step, index, conversation.say(index)))


async def serve() -> None:
    async with Client() as client:
        entry = blocking_main if "blocking" in sys.argv else main
        await agent.serve(lambda run_id, steps, chat: client.run(entry, {"steps": steps, "chat": chat}, id=run_id))


if __name__ == "__main__":
    asyncio.run(serve())
