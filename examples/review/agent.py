"""Review a document section by section, and save the review once a person agrees.

chidorictl run examples/review/agent.py -i path=LICENSE --model echo
"""

import textwrap
from dataclasses import dataclass
from pathlib import Path

from sections import Section, split

from chidori_client import chidori, run

SYSTEM = "You brief a busy engineer. In one plain sentence, say what this section lets them do or requires of them."


@dataclass
class Input:
    path: str
    out: str = "review.md"
    # Seconds to wait for each section, standing in for a real model's latency when the model is `echo`.
    pace: float = 0


def load(path: str) -> list[Section]:
    return split(Path(path).read_text(encoding="utf-8-sig"))


async def main(input: Input) -> dict:
    sections = await chidori.step("load", load, input.path)
    lines = [f"# Review of {Path(input.path).name}", ""]
    for section in sections:
        summary = await chidori.prompt(section.text, system=SYSTEM)
        lines.append(f"- **{section.title}**: {textwrap.shorten(summary, 160, placeholder='…')}")
        if input.pace:
            await chidori.sleep(input.pace)
    review = "\n".join(lines) + "\n"

    if await chidori.input(f"Save this as {input.out}?", choices=["yes", "no"], details=review) == "no":
        return {"sections": len(sections), "saved": None}
    await chidori.workspace.write(input.out, review)
    return {"sections": len(sections), "saved": input.out}


run(main)
