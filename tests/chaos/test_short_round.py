"""A short round of `make chaos`, and the evidence that its checker can fail."""

import asyncio
import re
import secrets
import tempfile
from pathlib import Path

import pytest

from chaos import checker, cluster_faults, faults
from chaos.round import Round
from chidori_client import chidori
from chidori_client._net.multiplexer import Multiplexer
from support import toolchains
from support.attached import Attached
from support.box import BIN, until

SABOTAGE = Path(__file__).with_name("sabotage.py")


@pytest.fixture
def root():
    """A folder with a shorter path than `tmp_path`, because a socket's path has a limit."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.mark.slow
@pytest.mark.needs("unshare")
@pytest.mark.timeout(900)
def test_every_kind_of_fault_breaks_no_promise(root):
    unseen = {"completed", "takeovers", "unsafe effects", "failed commits", "backup restored", "runs restored"}
    unseen |= {"replied", "upgraded", "ticks", "delete", "prune", "backup", "fsck", "compact"}
    for seed in range(1, 7):  # What a short round gets to do depends on its timing, so it may take more to do it all.
        (root / str(seed)).mkdir()
        round = Round(root / str(seed), count=12, seed=seed)
        assert round.play() == []
        assert len(round.struck) == len(faults.WEIGHTS)
        unseen -= {*+round.checker.counts, *round.maintenance.counts}
        if not unseen:
            break
    assert not unseen


@pytest.mark.slow
@pytest.mark.needs("unshare")
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("safeguard", "fault", "jobs", "promise"),
    [
        ("fencing", faults.cut_off_agent, {}, checker.ZOMBIE),
        ("commit", faults.kill_daemon, {}, checker.LOST),
        ("prune", faults.drop_connection, {"delete_and_reuse": 1}, checker.DAMAGED),
    ],
    ids=["fencing", "commit", "prune"],
)
def test_the_checker_catches_a_daemon_without_a_safeguard(root, safeguard, fault, jobs, promise):
    argv = ("python", SABOTAGE, safeguard)

    def is_caught(seed):
        (root / str(seed)).mkdir()
        plan = {"count": 40, "seed": seed, "kinds": {fault: 1}, "jobs": jobs}
        round = Round(root / str(seed), **plan, daemon_argv=argv, stop_at=promise)
        # Without fencing, a replaced agent is never told to stop, so it may hold one of its worker's slots for good.
        round.machine.edit("worker.py", "concurrency=4", "concurrency=500")
        return promise in dict(round.play())

    assert any(map(is_caught, range(1, 7)))  # A fault does harm only if its timing is right.


@pytest.mark.postgres
@pytest.mark.needs("unshare")
@pytest.mark.timeout(400)
def test_faults_of_the_daemons_and_their_database_break_no_promise(root):
    names = ("lose_active_host", "freeze_past_lease", "hand_over", "cut_after_commit", "delay_commit", "crash_database")
    kinds = {getattr(cluster_faults, name): 1 for name in names}
    round = Round(root, count=len(kinds), seed=1, store="postgres", kinds=kinds, jobs={})
    assert round.play() == []
    assert round.checker.counts["replicas compared"] == 3 and round.checker.counts["epochs"] >= 5


@pytest.mark.postgres
@pytest.mark.needs("unshare")
@pytest.mark.timeout(400)
def test_the_checker_catches_a_daemon_that_commits_without_checking_the_epoch(root):
    plan = {"count": 10, "seed": 1, "kinds": {cluster_faults.delay_commit: 1}, "jobs": {}}
    argv = ("python", SABOTAGE, "epoch")
    round = Round(root, **plan, store="postgres", daemon_argv=argv, stop_at=checker.DEPOSED_COMMIT)
    assert checker.DEPOSED_COMMIT in dict(round.play())


@pytest.mark.needs("strace")
def test_a_result_is_written_and_synced_before_it_is_answered(box, monkeypatch):
    trace, results = box.project / "trace", [secrets.token_hex(8) for _ in range(10)]
    strace = ("-f", "-y", "-s", "65536", "-e", "trace=openat,pwrite64,pwritev,writev,fdatasync,sendmsg", "-o", trace)
    box.spawn(toolchains.path_of("strace"), "--seccomp-bpf", *strace, BIN / "chidorid", "--home", box.home)
    until(lambda: box.daemon)

    async def main():
        for number, result in enumerate(results):
            # A lone step goes past the cursor. A long result takes the writer's thread, and others commit in place.
            pad = [chidori.step("pad", "x".__mul__, number % 2 * 20_000)] if number % 3 else []
            await asyncio.gather(chidori.step("s", result.format) if pad else lone(result), *pad)

    async def lone(result):
        async def body():
            return result

        await chidori.step("s", body)

    def send_for_an_echo(link, handle, messages, send=Multiplexer.send):
        for message in (message for message in messages if message.HasField("completion")):
            message.completion.keeps_result = False  # So that the answer can be told by its result.
        send(link, handle, messages)

    monkeypatch.setattr(Multiplexer, "send", send_for_an_echo)

    with box.channel() as channel:
        Attached(box, channel).run(main)
    box.ctl("daemon", "stop")
    lines = trace.read_text().splitlines()
    # LMDB syncs the pages, and then writes the root through this descriptor.
    (for_roots,) = re.findall(r'data.mdb", [\w|]*O_DSYNC[^=]*= (\d+)', trace.read_text())
    for result in results:
        written = next(at for at, line in enumerate(lines) if result in line and "data.mdb" in line)
        answered = next(at for at, line in enumerate(lines) if result in line and "sendmsg" in line)
        between = "\n".join(line[:200] for line in lines[written:answered])
        assert re.search(rf"(?s)fdatasync\(\d+<[^>]*data.mdb>.*pwrite64\({for_roots}<", between), between
