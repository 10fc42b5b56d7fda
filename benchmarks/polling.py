"""Measures the HTTP routes that the console and Prometheus poll, with 100,000 stored runs."""

import statistics
import sys
import time
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import httpx
import orjson
import psutil
from lists import INPUT, RUNS, cpu_seconds
from stack import Stack
from systems import start_chidorid
from targets import Targets

from chidori_client._net import channels
from chidori_journal.model import transitions
from chidori_journal.model.entries import Begin, Charge, Usage, WaitKind
from chidori_journal.model.facts import Wait
from chidori_journal.model.lifecycle import Status
from chidori_journal.model.spend import HourlySpend
from chidori_journal.model.state import Placement, Waiting
from chidori_journal.model.values import digest
from chidori_journal.storage.lmdb.store import LmdbStore
from chidori_journal.storage.operations import Snapshot, Write
from chidori_proto.discovery import OPERATOR_TOKEN_FILE, Announcement
from chidori_proto.v1 import admin_pb2
from chidori_proto.v1.admin_pb2_grpc import AdminStub

ROUNDS = 20
AGENTS, MODELS = 10, 2  # Each agent uses each model in every hour.
QUESTIONS = 20  # The oldest runs each ask a question.
CONVERSATIONS = 10_000  # The newest runs each wait for a signal.
DAY_MS = 86_400_000
END_MS = round(time.time() * 1000)
START_MS = END_MS - 29 * DAY_MS


def day(number: int) -> str:
    return datetime.fromtimestamp((START_MS + number * DAY_MS) / 1000, UTC).isoformat()


# Each has its target in milliseconds. The console asks for those with a higher one only now and then.
REQUESTS: list[tuple[str, dict[str, Any], int]] = [
    ("/v1/runs", {}, 50),
    ("/v1/runs", {"agent": "agent-3", "since": day(3), "until": day(9)}, 50),
    ("/v1/inbox", {}, 50),
    ("/v1/run-counts", {}, 50),
    ("/v1/run-counts", {"label": "plan=gold", "since": day(3), "until": day(9)}, 50),
    ("/v1/status", {}, 50),
    ("/v1/queues", {}, 50),
    ("/metrics", {}, 50),
    ("/v1/agents", {}, 100),
    ("/v1/spending", {"bucket": "hour"}, 100),
    ("/v1/spending", {"bucket": "day"}, 500),
]


def first_write(number: int) -> Write:
    at_ms, agent = START_MS + (END_MS - START_MS) * number // RUNS, f"agent-{number % AGENTS}"
    state = transitions.created(
        f"run-{number}", number, agent=agent, seed="", input_id=digest(INPUT), parent=None, at_ms=at_ms
    )
    state = transitions.labels_changed(
        state, {"customer": str(number % 10_000), "plan": "free" if number % 2 else "gold"}
    )
    charge = Charge(f"model-{number // AGENTS % MODELS}", Usage(1000, 100), 0.003)
    write = Write(number, 1, 0, blobs=[INPUT], spending=(HourlySpend.of(charge, agent, at_ms),))
    is_question, is_finished = number <= QUESTIONS, QUESTIONS < number <= RUNS - CONVERSATIONS
    if not is_finished:
        kind: WaitKind = "input" if is_question else "signal"
        args = orjson.dumps({"prompt": "Refund the order?"} if is_question else {"names": ["message"]})
        begin = Begin(1, "input" if is_question else "wait_signal", digest(args), at_ms, 0, 1, wait=kind)
        write.entries.append((begin, args))
        state = replace(
            state, placement=Placement(served=True), waiting=Waiting((Wait(1, kind, 1, at_ms),), parked=True)
        )
    write.snapshot = Snapshot.of(
        transitions.status_changed(state, Status.COMPLETED if is_finished else Status.PAUSED, at_ms)
    )
    return write


def fill(home: Path) -> None:
    home.mkdir(mode=0o700)
    (home / "config.toml").write_text("[http]\n")
    with closing(LmdbStore(home / "store")) as store:
        for first in range(1, RUNS + 1, 1000):
            store.commit([first_write(number) for number in range(first, first + 1000)])


def check_answers(http: httpx.Client) -> None:
    """A quick answer counts only if it is the right one."""
    assert all(run["waiting_for"]["kind"] == "signal" for run in http.get("/v1/runs").json()["runs"])
    assert len(http.get("/v1/inbox").json()["items"]) == QUESTIONS
    assert http.get("/v1/run-counts").json()["by_status"]["paused"] == QUESTIONS + CONVERSATIONS
    assert [agent["runs"] for agent in http.get("/v1/agents").json()["agents"]] == [RUNS // AGENTS] * AGENTS
    assert http.get("/v1/spending", params={"since": day(0)}).json()["total"]["requests"] == RUNS


def main() -> None:
    targets = Targets()
    with Stack([sys.executable]) as stack:
        home = stack.folder / "home"
        fill(home)
        start_chidorid(stack)
        daemon, token = Announcement.read(home), (home / OPERATOR_TOKEN_FILE).read_text().strip()
        assert daemon
        process = psutil.Process(daemon.pid)
        url = AdminStub(channels.blocking(daemon.address, token)).Status(admin_pb2.StatusRequest()).http_url
        with httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
        ) as http:
            check_answers(http)
            for path, query, target_ms in REQUESTS:
                times_ms, cpu_before = [], cpu_seconds(process)
                for _ in range(ROUNDS):
                    started = time.perf_counter()
                    http.get(path, params=query).raise_for_status()
                    times_ms.append(1000 * (time.perf_counter() - started))
                cpu_ms = 1000 * (cpu_seconds(process) - cpu_before) / ROUNDS
                what = f"ms of the daemon's CPU time, in a round trip of {statistics.median(times_ms):.0f} ms: {path}"
                targets.at_most(
                    target_ms, " ".join([what, *(f"{key}={value}" for key, value in query.items())]), cpu_ms
                )
    targets.exit()


if __name__ == "__main__":
    main()
