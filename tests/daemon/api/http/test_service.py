"""What the list of runs, the inbox and the view of the service need."""

import asyncio
import os
import secrets
from datetime import UTC, datetime, timedelta

import pytest

from chidori_client import chidori
from support import api
from support.api import body_of, refusal
from support.service import next_wait


@pytest.fixture
def http(shared_box):
    with api.client(shared_box) as client:
        yield client


def test_a_list_says_what_each_run_waits_for_and_idle_runs_hide_nothing_in_the_inbox(http, service):
    async def main(input):
        await (chidori.input("Why? " * 100, details="long") if input["asks"] else chidori.wait_signal("message"))

    def get(path, **query):
        return body_of(http.get(path, params={"agent": service.agent} | query))

    async def backend(client):
        await next_wait(client, await client.start(service.agent, {"asks": True}, id=service.id), "input")
        for _ in range(3):
            await next_wait(client, await client.start(service.agent, {"asks": False}), "signal")
        stranded = await client.start(service.agent, {"asks": False}, version="gone")

        runs = get("/v1/runs")["runs"]
        assert (runs[0]["waiting_for"], runs[0]["stuck"]["kind"], runs[0]["running_ms"]) == (None, "no_worker", 0)
        assert runs[1]["waiting_for"]["prompt"] == "the signal message"
        assert runs[4]["waiting_for"]["prompt"] == "Why? " * 40 + "…"
        assert [run["run_id"] for run in get("/v1/runs", until=runs[3]["created_at"])["runs"]] == [service.id]

        first = get("/v1/inbox", limit=1)
        last = get("/v1/inbox", limit=1, page=first["next_page"])
        assert [(item["run_id"], item["kind"]) for item in first["items"]] == [(stranded, "no_worker")]
        assert [(item["run_id"], item["details"]) for item in last["items"]] == [(service.id, "long")]
        assert last["next_page"] is None
        counts = get("/v1/run-counts")
        assert (counts["total"], counts["in_inbox"], counts["by_status"]["pending"]) == (5, 2, 1)

        await client.answer(service.id, "Because.", seq=last["items"][0]["seq"])
        for run in runs[:4]:
            await client.cancel(run["run_id"])
        assert get("/v1/inbox")["items"] == []

    service.run(main, backend)


def test_a_worker_is_listed_with_its_agents_and_the_runs_that_it_holds(http, service):
    began, may_end = asyncio.Event(), asyncio.Event()

    async def main():
        began.set()
        await may_end.wait()

    def the_worker():
        (worker,) = body_of(http.get("/v1/workers", params={"agent": service.agent}))["workers"]
        return worker

    async def backend(client):
        await client.start(service.agent, id=service.id)
        await began.wait()
        worker = the_worker()
        assert (worker["agents"], worker["pid"], worker["runs_held"]) == ([service.agent], os.getpid(), 1)
        (agent,) = body_of(http.get("/v1/agents", params={"page": service.agent[:-1], "limit": 1}))["agents"]
        assert (agent["name"], agent["runs"], agent["workers"]) == (service.agent, 1, 1)
        may_end.set()
        await client.result(service.id)
        assert the_worker()["runs_held"] == 0

    service.run(main, backend)


def test_schedules_are_paged_and_steered_and_look_as_on_the_command_line(http, shared_box):
    prefix = f"s{secrets.token_hex(4)}"
    added = [shared_box.json("schedule", "add", prefix + n, "--agent", prefix, "--cron", "0 0 29 2 *") for n in "12"]
    first = body_of(http.get("/v1/schedules", params={"page": prefix, "limit": 1}))
    second = body_of(http.get("/v1/schedules", params={"page": first["next_page"], "limit": 1}))
    assert first["schedules"] + second["schedules"] == added
    assert body_of(http.post(f"/v1/schedules/{prefix}1/pause"))["paused"]
    run = body_of(http.post(f"/v1/schedules/{prefix}1/run"), 201)
    assert body_of(http.post(f"/v1/schedules/{prefix}1/resume")) == added[0] | {"last_run_id": run["run_id"]}
    assert refusal(http.post(f"/v1/schedules/{prefix}/run")) == (404, "not_found")
    http.post(f"/v1/runs/{run['run_id']}/cancel")
    for each in added:
        shared_box.ctl("schedule", "rm", each["name"])


def test_the_status_and_the_queues_have_the_keys_of_the_command_line(http, shared_box):
    status, queues = body_of(http.get("/v1/status")), body_of(http.get("/v1/queues"))["queues"]
    assert status.keys() == shared_box.json("daemon", "status").keys() and status["pid"] == shared_box.daemon.pid
    assert [(each["name"], list(each)) for each in queues] == [
        (each["name"], list(each)) for each in shared_box.lines("queues")
    ]


@pytest.mark.parametrize(
    ("query", "starts", "end"),
    [
        ({"bucket": "hour", "since": "2026-03-29T09:59:00Z"}, ["03-29T09", "03-29T10", "03-29T11"], "03-29T12"),
        ({"since": "2026-03-28T12:00:00Z", "tz": "Europe/Paris"}, ["03-27T23", "03-28T23"], "03-29T22"),
        ({"since": "2026-03-29T01:00:00Z", "tz": "Asia/Kolkata"}, ["03-28T19"], "03-29T19"),
    ],
)
def test_a_period_of_spending_is_widened_to_whole_buckets(http, query, starts, end):
    found = body_of(http.get("/v1/spending", params={"until": "2026-03-29T12:00:00Z"} | query))
    assert [bucket["start"][5:13] for bucket in found["buckets"]] == starts
    assert found["total"]["end"][5:13] == end


@pytest.mark.parametrize(
    "query",
    [
        {"tz": "Mars/Olympus"},
        {"bucket": "hour", "since": "2001-01-01T00:00:00Z"},
        {"since": (datetime.now(UTC) + timedelta(days=9)).isoformat()},
        {"until": "9999-12-31T23:00:00Z"},
    ],
)
def test_a_period_that_cannot_be_shown_is_refused(http, query):
    assert refusal(http.get("/v1/spending", params=query)) == (400, "invalid")
