"""Runs the examples of a page of the docs, as a reader does."""

import re
import subprocess

# The demo has a test of its own, installing has those of test_packaging.py, and tests/real_agents runs `exec`.
_NOT_RUN = ("make ", "pip ", "pipx ", "uv ", "chidorictl exec ")


def blocks_of(page):
    """Return the language and the text of each block of code."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def follow(box, page):
    """Save a page's Python blocks under the names that they begin with, and run its shell blocks line by line.

    A line must succeed, unless its comment says `exits with N`. Returns what each block printed.
    """
    printed = []
    for language, block in blocks_of(page):
        if language == "python":
            box.write(block.split()[1], block)
        elif not block.startswith(_NOT_RUN):
            assert language == "sh"
            printed.append("".join(run_line(box, line) for line in block.splitlines()))
    return printed


def run_line(box, line):
    code = re.search(r"#.*exits with (\d)", line)
    return box.finish(box.spawn("/bin/sh", "-c", line, stderr=subprocess.STDOUT), int(code[1]) if code else 0).stdout
