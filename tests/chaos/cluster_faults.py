"""The faults that need several daemons and a database. They have the form of those in `faults.py`."""

import os
import signal
from contextlib import ExitStack, suppress

import grpc

from chaos import faults
from chaos.cluster import OUTAGE_S, STORE_LEASE_S
from chaos.faults import lasting, send
from chidori_proto.v1 import runs_pb2

_TIMEOUT_S = 30


def _until_deposed(round, old):
    """Yield until another daemon has taken the lease."""
    yield from lasting(_TIMEOUT_S, lambda: round.machine.active is not old)


def _until_it_knows(old):
    yield from lasting(_TIMEOUT_S, lambda: old.role != "active")


def _lose(round, host):
    """Kill a daemon and all that runs on its host, and delete its folder."""
    host.send(signal.SIGSTOP)
    host.read_log()
    for pid in {*host.descendants(), *filter(round.machine.owns, host.agents)}:
        send(pid, signal.SIGKILL)
    host.kill()
    host.wipe()


def lose_active_host(round, victim):
    _lose(round, round.machine.active)
    yield


def kill_standby(round, victim):
    """Half of the time its folder is deleted too, so that it copies the store while the store changes."""
    host = round.random.choice(round.machine.standbys)
    if round.random.random() < 0.5:
        _lose(round, host)
    else:
        host.kill()
    yield


def freeze_past_lease(round, victim):
    """If a prompt fails soon, freeze the daemon while the retry is due."""
    old, refused = round.machine.active, len(round.machine.refused)
    yield from lasting(2, lambda: len(round.machine.refused) > refused)
    old.send(signal.SIGSTOP)
    yield from _until_deposed(round, old)
    yield from lasting(round.random.uniform(0, 1))
    old.send(signal.SIGCONT)
    yield from _until_it_knows(old)


def hand_over(round, victim):
    yield from faults.stop_daemon(round, victim)


def fail_in_takeover(round, victim):
    """Hand over, and strike the next daemon or the database between the lease and the first request."""
    machine, old = round.machine, round.machine.active
    epoch = old.epoch
    old.send(signal.SIGTERM)
    yield from lasting(_TIMEOUT_S, lambda: machine.active.epoch > epoch)
    yield from lasting(round.random.uniform(0, 0.2))
    yield from round.random.choice([faults.kill_daemon, freeze_past_lease, cut_links, crash_database])(round, victim)


def cut_links(round, victim):
    """Break every connection to the database, a few times in a row."""
    for _ in range(round.random.randint(1, 4)):
        for link in round.machine.links.values():
            link.cut()
        yield from lasting(round.random.uniform(0, 0.1))


def cut_before_commit(round, victim):
    yield from _cut_commit(round, lands=False)


def cut_after_commit(round, victim):
    yield from _cut_commit(round, lands=True)


def _cut_commit(round, lands):
    link = round.machine.links[round.machine.active]
    cuts = [link.cut_next_commit(lands=lands) for _ in range(round.random.randint(1, 3))]
    yield from lasting(_TIMEOUT_S, cuts[-1].is_set)
    round.checker.counts["commits cut"] += sum(cut.is_set() for cut in cuts)


def delay_commit(round, victim):
    """Hold a commit on its way until another daemon has the lease, and let it in before that one's first.

    The store then has the revision that the commit expects, and its sender's timer cannot call it back. Only the
    check of the epoch can refuse it.
    """
    machine, old = round.machine, round.machine.active
    with ExitStack() as others:
        first_commits = [others.enter_context(machine.links[host].holding_commits()) for host in machine.standbys]

        def is_deposed():
            return any(each.is_set() for each in first_commits) or machine.active is not old

        with machine.links[old].holding_commits() as is_held:
            yield from lasting(_TIMEOUT_S, lambda: is_held.is_set() or is_deposed())
            with machine.links[old].stalled():
                yield from lasting(_TIMEOUT_S, is_deposed)
        round.checker.counts["commits delayed"] += is_held.is_set()
        yield from _until_it_knows(old)
        yield from lasting(0.2)


def partition_daemon(round, victim):
    """Part one daemon from the database. Its connections either hang or are refused. Its clients still reach it."""
    machine = round.machine
    host = machine.active if round.random.random() < 0.75 else round.random.choice(machine.standbys)
    link = machine.links[host]
    with link.stalled() if round.random.random() < 0.5 else link.down():
        longest_s = STORE_LEASE_S + OUTAGE_S if round.random.random() < 0.2 else STORE_LEASE_S
        yield from lasting(round.random.uniform(0.25, 1.25) * longest_s)


def crash_database(round, victim):
    yield from _without_database(round, signal.SIGQUIT)


def restart_database(round, victim):
    yield from _without_database(round, signal.SIGINT)


def _without_database(round, how):
    round.machine.postgres.stop(how)
    longest_s = 2 * OUTAGE_S if round.random.random() < 0.15 else STORE_LEASE_S
    yield from lasting(round.random.uniform(0, longest_s))
    if round.random.random() < 0.2:  # Results that wait for the database are then lost with the daemon.
        round.machine.active.kill()
    round.machine.postgres.start()


def fill_disk(round, victim):
    """Leave no room for one daemon's replica. If that is the active one, it can no longer follow its own commits."""
    machine, old = round.machine, round.machine.active
    host = old if round.random.random() < 0.7 else round.random.choice(machine.standbys)
    host.disk.fill()
    with suppress(grpc.RpcError):  # The replica fails only once its own free pages are used up.
        round.person.runs.Upload(runs_pb2.UploadRequest(contents=[os.urandom(2**18)]), timeout=0.1)
    yield from lasting(2 * STORE_LEASE_S, lambda: old.role != "active")
    round.checker.counts["failed commits"] += host is old and old.role != "active"
    host.disk.free()


def compact(round, victim):
    """Have the database's table and every replica rewritten. Half of the time, strike while that goes on."""
    job = round.maintenance.start("compact", round.random.random())
    if round.random.random() < 0.5:
        yield from lasting(round.random.uniform(0, 1), job.done)
        yield from round.random.choice([faults.kill_daemon, kill_standby, cut_links, crash_database])(round, victim)
    else:
        yield from lasting(_TIMEOUT_S, job.done)


# A store in PostgreSQL has no mirror to cut off.
WEIGHTS = {
    faults.kill_agent: 11,
    faults.freeze_agent: 6,
    faults.drop_connection: 12,
    faults.cut_off_agent: 6,
    faults.kill_daemon: 4,
    faults.freeze_daemon: 5,
    faults.kill_everything: 1,
    lose_active_host: 4,
    kill_standby: 4,
    freeze_past_lease: 4,
    hand_over: 4,
    fail_in_takeover: 2,
    cut_links: 7,
    cut_before_commit: 7,
    cut_after_commit: 8,
    delay_commit: 2,
    partition_daemon: 5,
    crash_database: 4,
    restart_database: 2,
    fill_disk: 2,
    compact: 2,
}
