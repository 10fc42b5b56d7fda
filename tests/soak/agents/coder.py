"""A launched agent that changes its workspace, both by itself and with commands."""

from pathlib import Path

from chidori_client import chidori, run


async def main(input):
    await chidori.label(suite=chidori.run_id)
    with Path("notes").open("a") as notes:
        print(await chidori.prompt("Fix it.", model="openai:test-model"), file=notes)
    await chidori.exec(f"mkdir out && curl -s {input['site']}/page > out/page")
    return (await chidori.exec("cat notes out/page")).stdout


run(main)
