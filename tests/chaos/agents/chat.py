"""A conversation, in two versions that differ in their system prompt. Each reply is all that has been said so far."""

import asyncio

from chidori_client import RunCancelled, chidori

TURNS_PER_JOURNAL = 3


@chidori.tool(idempotent=True)
async def clean_up():
    await asyncio.sleep(0.1)
    return "cleaned"


def chat(version):
    async def main(history):
        try:
            for _ in range(TURNS_PER_JOURNAL):
                message = await chidori.wait_signal(["say", "leave"])
                if message.name == "leave":
                    return {}
                text = f"{chidori.run_id} {message.payload}"
                history.append([message.payload, await chidori.prompt(text, system=version, model="openai:test-model")])
                await message.reply(history)
        except RunCancelled:
            await clean_up()
            raise
        return await chidori.continue_with(history)

    return main
