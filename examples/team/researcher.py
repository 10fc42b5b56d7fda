"""Look into one topic, report to the supervisor, and remember the finding if a person accepts it."""

from chidori_client import chidori, run


async def main(input: dict) -> bool:
    topic = input["topic"]
    finding = await chidori.memory.get(topic, namespace="research")
    if finding is None:
        notes = await chidori.prompt(f"What problem do {topic} solve?")
        await chidori.workspace.write(f"{input['folder']}/notes.md", notes)
        await chidori.sleep(input["pace"])  # stands in for a real model's latency
        finding = await chidori.prompt(f"In one sentence: {notes}")
    await chidori.actors.send("parent", "finding", {"topic": topic, "text": finding})

    is_accepted = (await chidori.wait_signal("verdict")).payload == "yes"
    if is_accepted:
        await chidori.memory.set(topic, finding, namespace="research")
    return is_accepted


run(main)
