"""Cutting a Markdown or plain-text document at its headings."""

import re
from dataclasses import dataclass

# `## Title`, or `4. Title.` as contracts and licences write it.
HEADING = re.compile(r"^(?:#+ +(.+)|[ \t]*(\d+\. [A-Z][^.\n]*)\.)", re.MULTILINE)


@dataclass
class Section:
    title: str
    text: str


def split(document: str) -> list[Section]:
    headings = list(HEADING.finditer(document))
    if not headings:
        return [Section("The whole document", document)]
    ends = [heading.start() for heading in headings[1:]] + [len(document)]
    bodies = (" ".join(document[heading.end() : end].split()) for heading, end in zip(headings, ends, strict=True))
    return [Section(heading[1] or heading[2], body) for heading, body in zip(headings, bodies, strict=True) if body]
