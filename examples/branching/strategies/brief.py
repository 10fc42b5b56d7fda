"""One pass, as short as it can be."""

from chidori_client import chidori, run


async def main(input: dict) -> str:
    research = await chidori.workspace.read("research.md")
    words = input.get("words", 20)
    return await chidori.prompt(research.splitlines()[0], system=f"Write a release note of {words} words at most.")


run(main)
