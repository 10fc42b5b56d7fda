"""It changes its workspace before and after a question. Releases have recorded it, so do not change its calls."""

from pathlib import Path

from chidori_client import Retry, chidori, run


def connect() -> int:
    if chidori.attempt == 1:
        raise ConnectionError("the first attempt fails")
    return chidori.attempt


async def main(input: dict) -> list:
    attempts = await chidori.step("connect", connect, retry=Retry(backoff=0.01))
    with Path("notes.txt").open("a") as notes:
        print("by the agent", file=notes)
    await chidori.exec(f"curl -sS -d 'from the web' {input['site']}/page > page.txt && ln -s page.txt link")
    await chidori.memory.set("customer", "ada")
    answer = await chidori.input("Go on?")
    return [attempts, answer, (await chidori.exec("cat notes.txt link")).stdout]


run(main)
