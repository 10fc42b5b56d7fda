"""The faults that a round can apply.

Each is a generator that breaks something, yields for as long as the fault lasts, and then repairs it. That lets several
faults be in force at once. `victim` is the pid of an agent that has a call open.
"""

import os
import signal
import time
from contextlib import suppress

import grpc

from chaos.checker import FULL
from chaos.machine import LEASE_TTL_S
from chidori_proto.v1 import admin_pb2, runs_pb2

_TIMEOUT_S = 30


def send(pid, number):
    with suppress(ProcessLookupError):
        os.kill(pid, number)


def lasting(seconds, or_until=lambda: False):
    """Yield until this much time has passed or the condition holds."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and not or_until():
        yield


def _until_replaced(round, victim):
    """Yield until another process takes over one of the victim's runs. One time in four, stop before a lease ends."""
    if round.random.random() < 0.25:
        yield from lasting(round.random.uniform(0, LEASE_TTL_S))
        return
    passes = round.machine.events.passes
    runs, earlier = {each.run for each in passes.values() if each.pid == victim}, set(passes)
    yield from lasting(4 * LEASE_TTL_S, lambda: any(passes[by].run in runs for by in passes.keys() - earlier))
    yield from lasting(round.random.uniform(0, 0.3))


def kill_agent(round, victim):
    send(victim, signal.SIGKILL)
    yield


def kill_program(round, victim):
    """Kill the sandbox of a program under `exec`, or of a backtest's case, as soon as there is one."""
    for _ in lasting(3):
        if pids := round.machine.programs():
            send(pids[0], signal.SIGKILL)
            round.checker.counts["programs killed"] += 1
            return
        yield


def freeze_agent(round, victim):
    send(victim, signal.SIGSTOP)
    yield from _until_replaced(round, victim)
    if round.machine.owns(victim):
        send(victim, signal.SIGCONT)


def drop_connection(round, victim):
    for relay in round.machine.relays:
        relay.stall(victim)
    yield from lasting(round.random.uniform(0, 0.1))
    for relay in round.machine.relays:
        relay.drop(victim)


def cut_off_agent(round, victim):
    """Hold up an agent's traffic. Unlike a frozen agent it keeps running, and what it sends arrives late."""
    for relay in round.machine.relays:
        relay.stall(victim)
    yield from _until_replaced(round, victim)
    for relay in round.machine.relays:
        relay.release(victim)


def kill_daemon(round, victim):
    round.machine.active.kill()
    yield


def stop_daemon(round, victim):
    host, process = round.machine.active, round.machine.active.process
    host.send(signal.SIGTERM)
    yield from lasting(_TIMEOUT_S, lambda: host.role != "active" or host.process is not process)


def freeze_daemon(round, victim):
    host = round.machine.active
    host.send(signal.SIGSTOP)
    yield from lasting(round.random.uniform(0, 1.5 * LEASE_TTL_S))
    host.send(signal.SIGCONT)


def kill_everything(round, victim):
    for pid in (*(host.process.pid for host in round.machine.hosts), *round.agents()):
        send(pid, signal.SIGKILL)
    yield


def fill_disk(round, victim):
    machine, person = round.machine, round.person
    machine.active.disk.fill()
    with suppress(grpc.RpcError):  # A commit fails only once the store's own free pages are used up.
        person.runs.Upload(runs_pb2.UploadRequest(contents=[os.urandom(2**18)]), timeout=0.1)

    def is_failing():
        with suppress(grpc.RpcError):
            return person.admin.Status(admin_pb2.StatusRequest(), timeout=1).store_error
        return False

    yield from lasting(5, is_failing)
    round.checker.counts["failed commits"] += bool(is_failing())
    yield from lasting(round.random.uniform(0, 0.5))
    if round.random.random() < 0.4:  # Kill the daemon or an agent while results still wait for disk space.
        pid = round.random.choice([machine.active.process.pid, *round.agents()])
        send(pid, signal.SIGKILL)
        yield from lasting(round.random.uniform(0.1, 1))
    yield from lasting(_TIMEOUT_S, lambda: machine.is_serving)
    if not machine.is_serving:
        round.checker.broke(FULL, "daemon", "it does not start")
    elif round.random.random() < 0.6:
        job = round.maintenance.start(round.random.choice(["delete", "prune"]), round.random.random(), cancels=0)
        yield from lasting(_TIMEOUT_S, job.done)
        if not job.done():
            round.checker.broke(FULL, "daemon", "a prune or a delete hangs")
    machine.active.disk.free()


def cut_off_mirror(round, victim):
    round.machine.toggle_mirror()
    yield from lasting(round.random.uniform(0.2, 1.5))
    round.machine.toggle_mirror()


def compact(round, victim):
    """Restart the daemon so that it compacts its store. Half of the time, kill it while it does."""
    machine, store = round.machine, round.machine.active.home / "store"
    pid, files, file = machine.active.process.pid, set(os.listdir(store)), (store / "data.mdb").stat().st_ino
    with suppress(grpc.RpcError):
        round.person.admin.Compact(admin_pb2.CompactRequest(), timeout=5)
    send(pid, signal.SIGTERM)
    yield from lasting(2 * _TIMEOUT_S, lambda: machine.active.process.pid != pid)
    outcomes = round.maintenance.counts["compact"]
    is_cancelled = round.random.random() < 0.5
    for _ in lasting(_TIMEOUT_S, lambda: machine.is_serving):
        if not is_cancelled:
            yield
        elif set(os.listdir(store)) - files:
            send(machine.active.process.pid, signal.SIGKILL)
            outcomes["cancelled"] += 1
            return
        else:
            time.sleep(0.001)  # The copy takes less than a tick of the round.
    outcomes["finished" if (store / "data.mdb").stat().st_ino != file else "failed"] += 1


# How often each fault is drawn. Faults that restart the daemon take longest, so they are rarer.
WEIGHTS = {
    kill_agent: 20,
    freeze_agent: 14,
    drop_connection: 26,
    cut_off_agent: 12,
    kill_daemon: 9,
    stop_daemon: 2,
    freeze_daemon: 7,
    kill_everything: 3,
    fill_disk: 7,
    cut_off_mirror: 3,
    compact: 3,
}
WIDE_WEIGHTS = {kill_program: 6}
OF_ONE_AGENT = (kill_agent, kill_program, freeze_agent, drop_connection, cut_off_agent)
