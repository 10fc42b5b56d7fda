"""The task that every agent is given, the project that it works on, and the turns that the scripted model takes."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

PROMPT = "Fix add() in calc.py, note that in NOTES.md, write the time to stamp.txt, and run the tests."
NOTE = "add() was fixed"
ANSWER = "The tests pass."
BUG, FIX = "return a - b", "return a + b"

IGNORE_RULE = "[[replay.ignore]]\npattern = 'stamp \\d+'\n"

FILES = {
    "calc.py": f"def add(a, b):\n    {BUG}\n",
    "test_calc.py": (
        "import unittest\n\nfrom calc import add\n\n\n"
        "class Add(unittest.TestCase):\n    def test_add(self):\n        self.assertEqual(add(2, 3), 5)\n"
    ),
    "NOTES.md": "# Notes\n",
    "chidori.toml": IGNORE_RULE,
    ".gitignore": ".venv/\n__pycache__/\n.aider*\n",
}


@dataclass(frozen=True)
class Turn:
    """What the model asks for in one turn. It reads and edits `calc.py` with the agent's own tools for files."""

    says: str
    command: str
    reads: bool = False
    edits: bool = False


TURNS = (
    Turn("I will read the code.", "cat calc.py", reads=True),
    Turn("I will add the note.", f"echo '{NOTE}' >> NOTES.md"),
    Turn("I will write the time.", "date '+stamp %s%N' > stamp.txt"),
    Turn("I will read both back.", "cat NOTES.md stamp.txt"),
    Turn("I will fix the bug.", "true", edits=True),
    Turn("I will run the tests.", "python -m unittest 2>&1"),
)

# Each command ends by running this tool, which waits while a test holds it. The test can then kill the agent in the
# middle of a command whose effect has already happened.
CHECKPOINT = '#!/bin/sh\nwhile [ -e "${0%/*}/hold-$1" ]; do sleep 0.05; done\n'


def make_project(folder: Path, more_files: dict[str, str]) -> Path:
    """Create the git repository, with a virtual environment of its own."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in (FILES | more_files).items():
        (folder / name).write_text(content)
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-01T00:00:00Z")
    for words in (
        ["init", "--quiet", "--initial-branch=main"],
        ["config", "user.name", "Ada"],
        ["config", "user.email", "ada@example.com"],
        ["add", "."],
        ["commit", "--quiet", "--message", "Add a calculator"],
    ):
        subprocess.run(["git", *words], cwd=folder, env=os.environ | dates, check=True)
    make_venv(folder)
    return folder


def make_venv(project: Path) -> None:
    subprocess.run([os.path.realpath(sys.executable), "-m", "venv", "--without-pip", project / ".venv"], check=True)


def make_tools(folder: Path) -> Path:
    """Create a folder of the user's own tools, for their PATH."""
    folder.mkdir(parents=True)
    (folder / "checkpoint").write_text(CHECKPOINT)
    (folder / "checkpoint").chmod(0o755)
    return folder
