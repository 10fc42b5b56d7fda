"""Retry policies: what is attempted again, what never is, and what a crash does to the count."""

import asyncio
import json
import socket
import time

import pytest

from chidori_client import Denied, HttpError, InvalidCall, InvalidValue, Retry, chidori, sync
from chidori_journal.model.retries import RetryPolicy
from chidori_proto.v1 import common_pb2, runs_pb2
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub
from support.box import kill, until

QUICK = Retry(attempts=3, backoff=0)


def errors_of(record):
    return [attempt["error"] for attempt in record.get("earlier_attempts", ())]


@pytest.fixture
def policy(site, tmp_path):
    (tmp_path / "policy.toml").write_text(f'profile = "trusted"\n{site.rule}')
    return str(tmp_path / "policy.toml")


def answers(site, path, *statuses, **headers):
    """Have a page answer with these statuses in turn, and then with 200."""
    left = list(statuses)
    site.pages[path] = lambda page: page.reply(b"body", left.pop(0) if left else 200, **headers)


def test_the_backoff_grows_up_to_its_limit():
    assert [RetryPolicy().backoff_after(n) for n in (1, 2, 3, 8, 9_999)] == [1, 2, 4, 100, 100]
    assert [RetryPolicy(backoff_s=10, factor=3, max_backoff_s=50).backoff_after(n) for n in (1, 2, 3)] == [10, 30, 50]
    assert RetryPolicy(backoff_s=0).backoff_after(9_999) == 0


def test_a_tool_is_attempted_again_with_the_same_key_and_replays_as_one_call(attached):
    seen = []

    def agent(retry):
        @chidori.tool(retry=retry)
        def charge():
            seen.append((chidori.attempt, chidori.idempotency_key, time.monotonic()))
            if chidori.attempt < 3:
                raise ConnectionError(f"down {chidori.attempt}")
            return "paid"

        async def main():
            return await charge()

        return main

    assert attached.run(agent(Retry(attempts=3, backoff=0.05))) == "paid"
    attempts, keys, times = zip(*seen, strict=True)
    assert attempts == (1, 2, 3) and len(set(keys)) == 1
    assert times[1] - times[0] >= 0.045 and times[2] - times[1] >= 0.095
    (record,) = attached.records()
    assert errors_of(record) == ["ConnectionError: down 1", "ConnectionError: down 2"]
    assert "attempt 3" in attached.box.ctl("trace", attached.id).stdout
    assert attached.replay(agent(None)) == "paid" and len(seen) == 3


def test_only_chosen_errors_are_retried_and_the_last_is_raised(attached):
    counts = []

    async def attempts_with(error, on=None):
        def fail():
            counts[-1] = chidori.attempt
            raise error

        counts.append(0)
        with pytest.raises(type(error)):
            await chidori.step("fail", fail, retry=Retry(attempts=3, backoff=0, on=on))

    async def main():
        await attempts_with(KeyError("a"))
        await attempts_with(KeyError("a"), on=LookupError)
        await attempts_with(KeyError("a"), on=(OSError, ValueError))
        await attempts_with(KeyError("a"), on=lambda error: error.args == ("a",))
        await attempts_with(KeyError("b"), on=lambda error: error.args == ("a",))
        await attempts_with(Denied("a person said no"))

    attached.run(main)
    assert counts == [3, 3, 1, 3, 1, 1]


def test_a_tool_whose_result_cannot_be_recorded_is_not_run_again(attached):
    ran = []

    @chidori.tool(retry=QUICK)
    def charge():
        ran.append(1)
        return object()

    async def main():
        with pytest.raises(InvalidValue):
            await charge()

    attached.run(main)
    assert ran == [1]


def test_the_blocking_api_retries_too(attached):
    @sync.chidori.tool(retry=QUICK)
    def divide():
        return 1 // (sync.chidori.attempt - 1)

    def main():
        return [sync.chidori.step("divide", lambda: 6 // (sync.chidori.attempt // 3), retry=QUICK), divide()]

    with sync.Client(attached.address, attached.box.token) as client:
        assert client.run(main, id=attached.id) == [6, 1]


def test_a_bad_policy_is_refused_with_its_cause(attached):
    async def main():
        for retry, cause in [
            (Retry(attempts=0), "attempts"),
            (Retry(backoff=-1), "backoff"),
            (Retry(backoff=float("nan")), "backoff"),
            (Retry(factor=0.5), "factor"),
            (Retry(on=503), "no status or exit code"),
            (Retry(on="ValueError"), "exception classes"),
            (3, "must be a Retry"),
        ]:
            with pytest.raises(InvalidCall, match=cause):
                await chidori.step("never", int, retry=retry)
        for on, cause in [(200, "400 to 599"), (KeyError, "never retried for KeyError"), (bool.__call__, "function")]:
            with pytest.raises(InvalidCall, match=cause):
                await chidori.http("GET", "http://127.0.0.1/", retry=Retry(on=on))

    attached.run(main)
    assert attached.records() == []


def test_a_retried_step_reads_afresh_but_repeats_no_effect(attached, site, policy):
    paid, mail_keys = [], []

    @chidori.tool
    def pay():
        paid.append(1)
        return "receipt"

    @chidori.tool(idempotent=True)
    def mail():
        mail_keys.append(chidori.idempotency_key)
        if len(mail_keys) < 3:
            raise OSError("no mail")

    async def order():
        await chidori.http("POST", f"{site.url}/order")
        receipt = await pay()
        await mail()
        return receipt

    async def outer():
        chidori.log("trying")
        await chidori.http("GET", f"{site.url}/stock")
        receipt = await chidori.step("order", order)
        assert chidori.attempt == 4
        return receipt

    async def main():
        return await chidori.step("outer", outer, retry=Retry(attempts=4, backoff=0))

    assert attached.run(main, policy=policy) == "receipt"
    assert [visit.path for visit in site.visits] == ["/stock", "/order", "/stock", "/stock", "/stock"]
    assert paid == [1] and len(mail_keys) == 3 and len(set(mail_keys)) == 1
    assert attached.replay(main) == "receipt"


def test_a_step_is_not_retried_if_that_could_repeat_a_tool_that_it_cut_short(attached):
    started = []

    @chidori.tool
    async def pay():
        started.append(1)
        await asyncio.Event().wait()

    async def impatient():
        paying = asyncio.create_task(pay())
        while not started:
            await asyncio.sleep(0.01)
        assert paying.done()

    async def main():
        with pytest.raises(AssertionError):
            await chidori.step("impatient", impatient, retry=QUICK)

    attached.run(main)
    assert started == [1]
    assert "could repeat the effect of seq 2" in attached.warnings()[0]


def test_a_request_is_sent_again_only_if_that_is_safe(attached, site, policy):
    def hang_up(page):
        page.close_connection = True

    site.pages["/lost"] = hang_up

    async def sent(method, *statuses, retry=QUICK, **options):
        answers(site, "/page", *statuses)
        site.visits.clear()
        response = await chidori.http(method, f"{site.url}/page", retry=retry, **options)
        return len(site.visits), response.status

    async def lost(**options):
        site.visits.clear()
        with pytest.raises(HttpError):
            await chidori.http("POST", f"{site.url}/lost", retry=QUICK, **options)
        return len(site.visits)

    async def main():
        assert await sent("GET", 503, 500) == (3, 200)
        assert await sent("GET", 503, 503, 503) == (3, 503)
        assert await sent("GET", 404) == (1, 404)
        assert await sent("GET", 404, 503, retry=Retry(backoff=0, on=404)) == (2, 503)
        assert await sent("POST", 429) == (2, 200)
        assert await sent("POST", 502) == (1, 502)
        assert await sent("POST", 502, idempotent=True) == (2, 200)
        assert await sent("POST", 503, retry=Retry(backoff=0, on=[503])) == (2, 200)
        assert await lost() == 1
        assert await lost(idempotent=True) == 3

    attached.run(main, policy=policy)
    records = attached.records()
    assert errors_of(records[0]) == ["HTTP 503", "HTTP 500"]
    assert all("may have had its effect" in records[index]["warning"] for index in (5, 8))


def test_a_request_that_never_connected_is_sent_again_and_retry_after_is_obeyed(attached, site, tmp_path):
    answers(site, "/busy", 503, retry_after="3600")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        (tmp_path / "policy.toml").write_text(site.rule + site.rule.replace(str(site.port), str(port)))

        async def main():
            with pytest.raises(HttpError):
                await chidori.http("POST", f"http://127.0.0.1:{port}/", retry=QUICK)
            await chidori.http("GET", f"{site.url}/busy", retry=QUICK)

        def is_backing_off():
            return [wait.seq for wait in attached.get().run.waits] == [2]

        attached.run_until(main, is_backing_off, policy=str(tmp_path / "policy.toml"))
    assert len(attached.records()[0]["earlier_attempts"]) == 2
    (wait,) = attached.get().run.waits
    assert wait.kind == "timer" and wait.deadline_at_ms - wait.since_at_ms == 3_600_000
    assert "attempt 2 of 3" in wait.prompt and "HTTP 503" in wait.prompt


def test_a_timeout_ends_a_backoff(attached):
    async def main():
        with pytest.raises(TimeoutError):
            async with chidori.timeout(0.2):
                await chidori.step("fail", lambda: 1 / 0, retry=Retry(backoff=3600))
        return "gave up"

    assert attached.run(main) == attached.replay(main) == "gave up"


def test_a_command_starts_each_attempt_from_the_same_files(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("""
        async def main():
            failed = await chidori.exec("echo x >> log; echo no >&2; exit 3", retry=Retry(attempts=3, backoff=0))
            other = await chidori.exec("exit 4", retry=Retry(backoff=0, on=[75]))
            return [failed.code, other.code, await chidori.workspace.read("log")]
    """)
    run = box.json("run", "agent.py")
    assert run["output"] == [3, 4, "x\n"]
    assert [errors_of(record) for record in box.lines("trace", run["run_id"])[:2]] == [["exit 3: no"] * 2, []]


def test_a_unary_client_is_told_to_proceed_again_and_a_resent_completion_counts_once(attached):
    owner = runs_pb2.Owner(host="elsewhere", pid=1)
    token = attached.runs.Start(runs_pb2.StartRequest(id=attached.id, agent="bare", attach=owner)).token
    with attached.box.channel() as channel:
        host = HostCallStub(channel)
        host.Open(pb.OpenRequest(token=token))
        retry = pb.RetryPolicy(attempts=3, backoff_s=0, errors=["Flaky"])
        call = pb.Call(function="step", args=json.dumps({"name": "s"}).encode(), retry=retry)
        first = host.Call(pb.CallRequest(token=token, call=call, idle=True)).proceed

        def fail(attempt, kind="Flaky"):
            completion = pb.Completion(number=first.number, attempt=attempt, failure=common_pb2.Failure(type=kind))
            return host.Complete(pb.CompleteRequest(token=token, completion=completion, idle=True), timeout=30)

        assert [first.attempt, fail(1).proceed.attempt, fail(1).proceed.attempt] == [1, 2, 2]
        assert fail(2, "Other").outcome.failure.type == "Other"
    assert len(attached.records()[0]["earlier_attempts"]) == 1


@pytest.mark.slow
def test_one_approval_covers_every_attempt_and_no_crash_changes_the_count(box):
    box.configure("runs.park_after_s = 0")
    box.agent("""
        @chidori.tool(retry=Retry(attempts=4, backoff=1.5, factor=1))
        def charge():
            effect(f"attempt {chidori.attempt}")
            if chidori.attempt == 2:
                gate("second")
            if chidori.attempt == 3:
                gate("third")
            raise OSError("declined")

        async def main():
            await charge()
    """)
    box.start()
    assert "up to 4 attempts" in box.json("wait", "r", code=4)["waits"][0]["prompt"]
    box.ctl("approve", "r")

    box.reach("second")  # The agent outlives a daemon, and reports to the next.
    kill(box.daemon.pid)
    box.open("second")
    box.ctl("daemon", "start")

    box.reach("third")  # An attempt that is cut short is in doubt, however many are left.
    box.kill_agent()
    box.open("third")
    assert box.json("wait", "r", code=4)["waits"][0]["kind"] == "doubt"
    box.ctl("resolve", "r", "--retry")

    assert "declined" in box.json("wait", "r", code=1)["error"]
    assert box.effects() == [f"attempt {number}" for number in (1, 2, 3, 3, 4)]


def test_a_long_backoff_holds_no_process_and_outlives_the_daemon(box):
    box.agent("""
        def flaky():
            effect("tried")
            raise OSError("down")

        async def main():
            await chidori.step("flaky", flaky, retry=Retry(backoff=3600))
    """)
    box.start()
    parked = until(lambda: (run := box.json("show", "r"))["status"] == "sleeping" and not run["pid"] and run)
    kill(box.daemon.pid)
    assert box.json("show", "r")["waits"] == parked["waits"]
    assert "attempt 2 of 5" in box.ctl("show", "r").stdout
    assert box.effects() == ["tried"]


def test_a_tool_that_got_no_answer_is_retried_only_if_that_is_safe_or_asked_for(attached):
    counts = []

    async def attempts_with(error, *, on=None, idempotent=False):
        @chidori.tool(idempotent=idempotent, retry=Retry(attempts=3, backoff=0, on=on))
        def charge():
            counts[-1] = chidori.attempt
            raise error

        counts.append(0)
        with pytest.raises(type(error)):
            await charge()

    async def main():
        await attempts_with(TimeoutError())
        await attempts_with(ConnectionResetError())
        await attempts_with(RuntimeError('Post "https://bank": context deadline exceeded'))
        await attempts_with(ConnectionRefusedError())
        await attempts_with(TimeoutError(), idempotent=True)
        await attempts_with(TimeoutError(), on=TimeoutError)

    attached.run(main)
    assert counts == [1, 1, 1, 3, 3, 3]
    assert any("may have had its effect" in each for each in attached.warnings())
