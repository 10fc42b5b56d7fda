"""It leaves most kinds of entry in its journal. Releases have recorded it, so do not change its calls."""

from chidori_client import chidori, run


@chidori.tool
def publish(text: str) -> dict:
    return {"bytes": bytes(range(256)), "big": 2**53 + 1, "text": text}


def refuse() -> None:
    raise KeyError("é")


async def main(input: dict) -> dict:
    chidori.log("starting", {"at": 1})
    page = await chidori.step("page", lambda: " ".join(str(number**3) for number in range(2000)))
    reply = "".join([delta.text async for delta in chidori.stream(f"Summarize: {page[:40]}")])
    await chidori.workspace.write("notes/page.txt", page)
    await chidori.memory.set("seen", reply)
    try:
        await chidori.step("refuse", refuse)
    except KeyError:
        await chidori.sleep(0.01)
    outcomes = await chidori.branch([{"source": "child.py", "input": {"n": n}} for n in range(2)])
    actor = await chidori.actors.spawn("child.py", {"n": 2})
    published = await publish(reply)
    return {
        "children": [*(each.output for each in outcomes), (await actor.join()).output],
        "big": published["big"],
        "news": (await chidori.wait_signal("news")).payload,
        "answer": await chidori.input("Go?"),
    }


run(main)
