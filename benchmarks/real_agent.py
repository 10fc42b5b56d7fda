"""Measures what `chidorictl exec` costs a real agent: the time of a task, and the disk space of a long session.

The model is the scripted one of tests/real_agents, so run this with `PYTHONPATH=tests`.
"""

import argparse
import hashlib
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from targets import Targets

from chidorid import known_agents
from real_agents import task
from real_agents.catalog import AGENTS
from real_agents.model import without_cache_marks
from real_agents.offline import go_offline
from real_agents.user import User
from support.box import Box

ANSWER_S = 1.0
TEXT_BYTES = 2000


@contextmanager
def new_user(agent: str, turns: Sequence[task.Turn]) -> Iterator[User]:
    # The usual temporary folder may be in memory, where a sync costs nothing.
    with (
        tempfile.TemporaryDirectory(prefix=".bench-", dir="/var/tmp") as folder,
        closing(User(Box(Path(folder)), AGENTS[agent], turns)) as user,
    ):
        user.box.ctl("daemon", "start")
        yield user


def seconds_with_us(user: User) -> float:
    started = time.perf_counter()
    assert task.ANSWER in user.box.finish(user.start()).stdout
    return time.perf_counter() - started


def seconds_alone(user: User) -> float:
    """Run the agent with the settings and the empty home folder that it has in the sandbox, and undo its changes."""
    project, home, saved = user.box.project, user.root / "own-home", user.root / "saved"
    shutil.copytree(project, saved, symlinks=True)
    env = known_agents.variables(user.box.env, is_sandboxed=True)
    env |= {"HOME": str(home), "PATH": f"{project}/.venv/bin:{env['PATH']}"}
    for name, text in known_agents.home_files(env).items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    with user.piped_input().open() as stdin:
        started = time.perf_counter()
        command = user.agent.command(task.PROMPT)
        printed = subprocess.run(command, cwd=project, env=env, stdin=stdin, capture_output=True, check=True).stdout
        seconds = time.perf_counter() - started
    assert task.ANSWER.encode() in printed
    shutil.rmtree(home)
    shutil.rmtree(project)
    saved.rename(project)
    return seconds


def percent_longer(agent: str, rounds: int) -> float:
    with new_user(agent, task.TURNS) as user:
        user.model.before_reply = lambda turn: time.sleep(ANSWER_S)
        # The first round only fills the caches.
        times = [(seconds_alone(user), seconds_with_us(user)) for _ in range(rounds + 1)][1:]
    alone, with_us = map(statistics.median, zip(*times, strict=True))
    print(f"{agent}, {len(task.TURNS) + 1} turns: {alone:.2f} s alone, {with_us:.2f} s with chidorictl exec")
    return 100 * (with_us / alone - 1)


def distinct_bytes(bodies: Sequence[dict]) -> int:
    """Count each message, tool and other member of the requests once. The replies are among the messages."""
    sizes = {}
    for value in (value for body in bodies for value in body.values()):
        for part in value if isinstance(value, list) else [value]:
            text = json.dumps(without_cache_marks(part), ensure_ascii=False, separators=(",", ":")).encode()
            sizes[hashlib.sha256(text).digest()] = len(text)
    return sum(sizes.values())


def times_its_content(agent: str, count: int) -> float:
    """Each turn appends a line to a file and prints 2 KB of text, which is random so that it compresses little."""
    command = f"echo line >> NOTES.md && head -c {TEXT_BYTES * 3 // 4} /dev/urandom | base64"
    with new_user(agent, [task.Turn("I will look further.", command)] * (count - 1)) as user:
        store = user.box.home / "store/data.mdb"
        before = store.stat().st_size
        process = user.start()
        process.communicate()
        assert process.returncode == 0 and user.model.asked[-1].turn == count
        stored, content = store.stat().st_size - before, distinct_bytes([each.body for each in user.model.asked])
    print(f"{agent}, {count} turns: {stored / 1e6:.2f} MB stored, for {content / 1e6:.2f} MB of distinct content")
    return stored / content


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agent", choices=AGENTS, default="claude-code")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--turns", type=int, default=200)
    options = parser.parse_args()
    go_offline()
    targets = Targets()
    targets.at_most(10, "% longer for a real agent's task", percent_longer(options.agent, options.rounds))
    ratio = times_its_content(options.agent, options.turns)
    targets.at_most(4, f"times its distinct content stored for {options.turns} turns", ratio)
    targets.exit()
