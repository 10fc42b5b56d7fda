"""Random file operations give the same tree as in a plain folder, whatever crashes and forks come between them."""

import json
import os
import random
import subprocess

import pytest

from chidori_journal.model.files import File, Manifest
from chidori_journal.model.values import digest
from chidorid.folders.private_copy import PLAIN_FOLDER, PrivateCopy, wanted_at
from support.box import kill

NAMES = ["a", "b", "-dash", "'new\nline'", "$(printf 'caf\\351')"]
OPERATIONS = [
    "echo {n} > ./{p}",
    "echo {n} >> ./{p}",
    "mkdir -p ./{p}",
    "rm -rf ./{p}",
    "mv -T ./{p} ./{q}",
    "cp -RPT ./{p} ./{q}",
    "ln -s nowhere/{n} ./{p}",
    "test -f ./{p} && chmod {mode} ./{p}",
    "test -d ./{p} && chmod 7{n:02o} ./{p}",
    "sed -i s/./x/ ./{p}",
    # This changes the content, and leaves the size and the modification time as they were.
    "test -s ./{p} && test -f ./{p} && touch -r ./{p} t && printf y 1<> ./{p} && touch -r t ./{p}; rm -f t",
    # This changes a file under a name that is gone by the end.
    "ln ./{p} other && echo {n} >> other; rm -f other",
]
DESCRIBE = "find . -mindepth 1 -printf '%p %y %m %l\\0' | sort -z | od -c; find . -type f -print0 | sort -z | xargs -0r cksum | od -c"  # noqa: E501


def commands(seed, count):
    rng = random.Random(seed)

    def path():
        return "/".join(rng.choices(NAMES, k=rng.choice([1, 1, 1, 2])))

    def operation():
        return rng.choice(OPERATIONS).format(p=path(), q=path(), n=rng.randrange(64), mode=rng.choice([600, 755]))

    return ["; ".join(operation() for _ in range(rng.choice([1, 1, 8]))) for _ in range(count)]


def shell(line, folder):
    return subprocess.run(
        line, shell=True, cwd=folder, capture_output=True, env={"PATH": os.defpath}, umask=0o22
    ).stdout


@pytest.mark.parametrize("seed", range(8))
def test_what_a_scan_records_rebuilds_the_folder(tmp_path, seed):
    manifest, blobs, copy = Manifest(), {}, PrivateCopy(tmp_path / "copy")
    follower = PrivateCopy(tmp_path / "follower")

    def content(file):
        return blobs[file.blob]

    for line in commands(seed, 40):
        shell(line, copy.work)
        found = copy.scan()
        changed = copy.read(found.unread, lambda data: data)
        blobs |= {digest(data): data for _, _, data in changed}
        changes = found.entries | {path: entry for path, entry, _ in changed}
        for path, entry in changes.items():
            manifest.put(path, entry)
        follower.set(wanted_at(manifest, changes), content)

    fresh = PrivateCopy(tmp_path / "fresh")
    fresh.set(wanted_at(manifest, manifest.entries), content)
    assert len(manifest.entries) > 1
    assert shell(DESCRIBE, fresh.work) == shell(DESCRIBE, follower.work) == shell(DESCRIBE, copy.work)
    for each in (copy, follower, fresh):
        each.remove()


def test_a_folder_that_the_process_removes_during_a_set_is_found_to_be_gone(tmp_path):
    copy, file = PrivateCopy(tmp_path / "copy"), File("blob", 1)
    copy.set({"cache": PLAIN_FOLDER}, lambda _: b"")
    copy.is_in_use = True
    (copy.work / "cache").rmdir()
    copy.set({"cache": PLAIN_FOLDER, "cache/file": file, "other": file}, lambda _: b"x")
    assert copy.scan().entries == {"cache": None, "cache/file": None}
    assert (copy.work / "other").read_text() == "x"


def test_an_edit_that_hides_itself_is_found(tmp_path):
    copy = PrivateCopy(tmp_path / "copy")
    for line in ("echo abc > a", *(each.format(p="a", n=1) for each in OPERATIONS[-2:])):
        shell(line, copy.work)
        changed = copy.read(copy.scan().unread, lambda data: data)
        assert [(path, content) for path, _, content in changed] == [("a", (copy.work / "a").read_bytes())]
    copy.remove()


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUZZ_SCALE", 1)) * 2))
@pytest.mark.slow
def test_a_run_and_its_fork_have_the_tree_of_a_plain_folder_despite_kills(box, gates, tmp_path, seed):
    lines, plain = commands(100 + seed, 16), tmp_path / "plain"
    plain.mkdir()
    for line in lines:
        shell(line, plain)
    expected = shell(DESCRIBE, plain).decode()
    rng = random.Random(seed)
    stops = sorted(rng.sample(range(len(lines)), 3))
    for stop in stops:
        lines[stop] += f"; {gates.wait(stop)}"
    # Each line is run by a command, by a step, or by the agent's own code.
    plan = [(rng.choice(["command", "step", "main"]), line) for line in lines]
    box.agent(f"""
        import subprocess

        def shell(line):
            subprocess.run(line, shell=True, cwd=os.environ["CHIDORI_WORKSPACE"], umask=0o22)

        async def main():
            for how, line in {json.dumps(plan)}:
                if how == "main":
                    shell(line)
                else:
                    await (chidori.exec(line) if how == "command" else chidori.step("step", shell, line))
            return (await chidori.exec({DESCRIBE!r})).stdout
    """)
    box.start()
    for stop, victim in zip(stops, rng.sample(["daemon", "agent", "both"], 3), strict=True):
        gates.reach(stop)
        if victim != "daemon":
            box.kill_agent()
        if victim != "agent":
            kill(box.daemon.pid)
        gates.open(stop)
        box.ctl("daemon", "start")
    assert box.json("wait", "r")["output"] == expected
    assert box.json("fork", "r", "--at", rng.randrange(2, sum(how != "main" for how, _ in plan)))["output"] == expected
