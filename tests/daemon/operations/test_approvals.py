"""A person resolves the request that they mean, and sees all of it first."""

import json
import os

import grpc
import pytest

from chidori_client import chidori
from chidori_proto.v1 import runs_pb2 as pb
from chidorid.operations.views.waits import visible
from support.box import kill, until
from support.terminal import Terminal


@pytest.fixture
def project(shared_box, tmp_path):
    return shared_box.with_project(tmp_path)


@chidori.tool
async def refund(cents):
    return cents


async def two_refunds():
    return [await refund(500), await refund(90_000)]


async def two_questions():
    return [await chidori.input("Draft it?"), await chidori.input("Send it?")]


@pytest.mark.parametrize(
    ("main", "command"), [(two_refunds, ["approve"]), (two_questions, ["answer", "yes"])], ids=["approve", "answer"]
)
def test_a_repeated_command_does_not_resolve_the_next_request(attached, main, command):
    box, bare = attached.box, [command[0], attached.id, *command[1:]]
    attached.run_until_paused(main, policy="supervised")
    assert f"{attached.id} --seq 1" in box.json("show", attached.id)["next"][0]
    box.ctl(*bare)
    attached.run_until_paused(main)
    assert "--seq 2" in box.error(*bare)
    assert "at seq 1" in box.error(*bare, "--seq", 1)
    assert [wait.seq for wait in attached.get().run.waits] == [2]


def test_the_daemon_holds_every_client_to_it_and_counts_the_requests_of_children(project, attached):
    project.agent("async def main():\n    return await chidori.tool(abs)(-90_000)", "child.py")
    project.agent("""
        async def main():
            await chidori.tool(abs)(-500)
            return await chidori.call_agent("child.py", {})
    """)
    project.ctl("run", "agent.py", "--id", attached.id, "--supervised", code=4)
    project.ctl("resume", attached.id, "--max-calls", 99, code=4)  # The same request, decided again.
    attached.runs.Approve(pb.ApproveRequest(run_id=attached.id))
    until(lambda: any("90000" in wait.details for wait in attached.get().run.waits))
    for deny in (False, True):
        with pytest.raises(grpc.RpcError, match="more than one request for approval"):
            attached.runs.Approve(pb.ApproveRequest(run_id=attached.id, deny=deny))


def test_a_terminal_shows_the_request_that_a_bare_command_would_resolve(attached):
    attached.run_until_paused(two_refunds, policy="supervised")
    attached.approve()
    attached.run_until_paused(two_refunds)
    for answer, code, still_open in (("no", 1, 1), ("yes", 0, 0)):
        terminal = Terminal(attached.box, "chidorictl", "approve", attached.id)
        terminal.expect('{"cents":90000}')
        terminal.expect("Approve this call? [yes/no]")
        terminal.type(f"{answer}\n")
        attached.box.finish(terminal.process, code)
        assert len(attached.get().run.waits) == still_open


def test_a_call_in_doubt_shows_its_idempotency_key_and_is_resolved_once(project, attached):
    project.allow("tool:pay")
    project.agent("""
        @chidori.tool
        def pay(cents):
            effect(chidori.idempotency_key)
            os._exit(9)

        async def main():
            return [await pay(1), await pay(2)]
    """)
    stopped = project.ctl("run", "agent.py", "--id", attached.id, code=4)
    assert f"idempotency key: {project.effects()[0]}" in stopped.stderr
    project.ctl("resolve", attached.id, "--result", "1")
    until(lambda: [wait.seq for wait in attached.get().run.waits] == [2])
    assert "--seq 2" in project.error("resolve", attached.id, "--result", "1")
    assert project.json("show", attached.id)["waits"][0]["idempotency_key"] == project.effects()[1]


def test_a_repeated_retry_does_not_run_a_tool_that_was_interrupted_again(project, attached):
    project.allow("tool:pay")
    project.agent("""
        @chidori.tool
        def pay():
            effect("paid")
            os._exit(9)

        async def main():
            return await pay()
    """)
    project.ctl("run", "agent.py", "--id", attached.id, code=4)
    retry = ("resolve", attached.id, "--seq", 1, "--retry")
    project.ctl(*retry)
    assert "--seq 1 --occurrence 2 --result" in project.ctl("wait", attached.id, code=4).stderr
    assert "--seq 1 --occurrence 2" in project.error(*retry)
    assert project.json("show", attached.id)["waits"][0]["occurrence"] == 2
    project.ctl("resolve", attached.id, "--seq", 1, "--occurrence", 2, "--result", "7")
    assert project.json("wait", attached.id)["output"] == 7 and project.effects() == ["paid", "paid"]


@pytest.mark.parametrize(("currency", "cents"), [("BTC", 5), ("EUR", 90_000)], ids=["default", "argument"])
def test_an_approval_that_is_sent_late_does_not_resolve_a_changed_call(project, attached, currency, cents):
    source = """
        @chidori.tool
        def pay(cents, currency={!r}):
            effect("paid")

        async def main():
            await pay({})
    """
    project.agent(source.format("EUR", 5))
    project.ctl("run", "agent.py", "--id", attached.id, "--supervised", code=4)
    project.agent(source.format(currency, cents))
    project.ctl("resume", attached.id, "--allow-source-change", "--lax", "--max-calls", 99, code=4)
    assert "--seq 1 --occurrence 2" in project.error("approve", attached.id, "--seq", 1)
    assert not project.effects()


def test_a_tool_does_not_run_with_arguments_that_changed_while_it_was_held(project, attached):
    project.agent("""
        @chidori.tool
        def pay(cart):
            effect("paid")

        async def main():
            cart = {"cents": 5}
            paying = asyncio.ensure_future(pay(cart))
            await asyncio.sleep(0)
            cart["cents"] = 90_000
            await paying
    """)
    (wait,) = project.json("run", "agent.py", "--id", attached.id, "--supervised", code=4)["waits"]
    assert json.loads(wait["details"])["args"] == {"cart": {"cents": 5}}
    attached.approve()
    assert "its arguments changed" in project.json("wait", attached.id, code=1)["error"]
    assert not project.effects()


def test_a_request_shows_the_headers_that_replay_ignores_and_its_key_when_in_doubt(box, site):
    arrived = []

    def crash(page):
        kill(box.daemon.pid)
        arrived.append(page)

    site.pages["/pay"] = crash
    box.write("p.toml", '[[rule]]\ntarget = "http"\nurl.host = "127.0.0.1"\ndecision = "ask"')
    box.agent(f"""
        async def main():
            await chidori.http("POST", "{site.url}/pay", headers={{"Idempotency-Key": "order-7", "x-amount": "900"}})
    """)
    (wait,) = box.json("run", "agent.py", "--id", "r", "--policy", "p.toml", code=4)["waits"]
    details = json.loads(wait["details"])
    assert (details["headers"], details["varying_headers"]) == ({"x-amount": "900"}, {"idempotency-key": "order-7"})
    box.spawn("chidorictl", "approve", "r")  # The daemon may be killed before it answers.
    until(lambda: arrived)
    until(lambda: [each["idempotency_key"] for each in box.json("show", "r")["waits"]] == ["order-7"])


def test_every_held_call_is_shown_whole(project, attached):
    project.agent("""
        @chidori.tool
        def send(body, to):
            pass

        async def main():
            await asyncio.gather(send("x" * 70_000, "first\\u200b"), send("", "second"))
    """)
    project.ctl("run", "agent.py", "--id", attached.id, "--supervised", code=4)
    for printed in (project.ctl("show", attached.id).stdout, project.ctl("wait", attached.id, code=4).stderr):
        assert "x" * 70_000 + '","to":"first\\u200b"' in printed and '"to":"second"' in printed
    long, short = (line for line in project.ctl("inbox").stdout.splitlines() if line.startswith(attached.id))
    assert "long; see" in long and '"to":"second"' in short
    terminal = Terminal(project, "chidorictl", "wait", attached.id)
    terminal.expect('x","to":"first\\u200b"')


@pytest.mark.parametrize("hidden", ["\u200b", "\u202e", "\u2028", "\xad", "\xa0", "\u3164", "\ufe0f", "\U000e0041"])
def test_an_invisible_character_is_shown_as_its_escape(hidden):
    shown = visible(f'"é漢 {hidden}"')
    assert shown.startswith('"é漢 \\u') and hidden not in shown and json.loads(shown) == f"é漢 {hidden}"


def test_an_approval_shows_a_tools_defaults_and_is_bound_to_them(attached, monkeypatch):
    monkeypatch.setenv("BANK_KEY", "bank-0123456789abcdef")
    paid = []

    def agent(default_currency):
        @chidori.tool(skip=["context"])
        def pay(cents, currency=default_currency, key=os.environ["BANK_KEY"], clock=object(), context="unseen"):  # noqa: B008
            paid.append(currency)

        async def main():
            await pay(5)

        return main

    def defaults():
        return json.loads(attached.get().run.waits[0].details)["defaults"]

    attached.run_until_paused(agent("EUR"), policy="supervised")
    assert defaults() == {"currency": "EUR", "key": "<$BANK_KEY>", "clock": "<object>"}
    attached.approve()
    attached.run_until_paused(agent("BTC"))
    assert (defaults()["currency"], paid) == ("BTC", [])
    attached.approve()
    attached.run(agent("BTC"))
    assert paid == ["BTC"] and attached.records()[0]["args"]["args"] == {"cents": 5}
