"""It has a journal for each message, and replies with all of them."""

from chidori_client import chidori, run


async def main(input: dict) -> None:
    message = await chidori.wait_signal("say")
    said = [*input.get("said", []), await chidori.prompt(message.payload, model="echo")]
    await message.reply(said)
    await chidori.continue_with({"said": said})


run(main)
