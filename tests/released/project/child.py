from chidori_client import chidori, run


async def main(input: dict) -> str:
    return await chidori.prompt(f"child {input['n']}")


run(main)
