"""Do the research once, let two strategies write from it, and pick one."""

from pathlib import Path

from chidori_client import chidori, run


def load(path: str) -> str:
    return Path(path).read_text(encoding="utf-8-sig")


async def main(input: dict) -> dict:
    changes = await chidori.step("load", load, input.get("path", "changes.txt"))
    research = await chidori.prompt(changes, system="List what these changes mean for users, a line each.")
    await chidori.workspace.write("research.md", research)

    outcomes = await chidori.branch(
        [
            {"label": "brief", "source": "strategies/brief.py", "input": {"words": 20}},
            {"label": "tailored", "source": "strategies/tailored.py"},
        ],
        concurrency=2,
    )
    notes = {outcome.label: outcome.output for outcome in outcomes if outcome.status == "completed"}
    picked = min(notes, key=lambda label: len(notes[label]))
    return {"picked": picked, "note": notes[picked], "outcomes": {each.label: each.status for each in outcomes}}


run(main)
