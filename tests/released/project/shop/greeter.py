from chidori_client import chidori, run


async def main(input: dict) -> str:
    return await chidori.prompt("Hello", model="echo")


run(main)
