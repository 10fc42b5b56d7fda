"""Policy rules decide each call, and an approval covers only the call that was shown."""

import getpass
import os
import pty

import pytest

from chidori_client import Denied, chidori
from chidori_journal.errors import Invalid
from chidorid.policy.parsing import parse
from chidorid.policy.rules import Policy, Subject
from chidorid.web import addresses
from support.box import kill
from support.provider import calls_tool, says

RULES = """
[[rule]]
target = "tool:refund"
args.cents = { above = 5000 }
decision = "deny"

[[rule]]
target = "tool:refund"
args = { cents = { max = 2000 }, "to.country" = ["NL", "DE"] }
decision = "allow"

[[rule]]
target = "http"
url = { scheme = "https", host = ["api.example.com", "*.cdn.example"], path = "/v1" }
method = "get"
decision = "allow"

[[rule]]
target = ["prompt:gpt-4*", "workspace:write"]
args.path = { under = "private" }
decision = "deny"
"""


def decide(subject):
    return Policy("supervised", parse("p.toml", RULES).rules).decide(subject).decision


@pytest.mark.parametrize(
    ("args", "decision"),
    [
        ({"cents": 2000, "to": {"country": "NL"}}, "allow"),
        ({"cents": 2001, "to": {"country": "NL"}}, "ask"),
        ({"cents": 10, "to": "NL"}, "ask"),
        ({"cents": 5001.5}, "deny"),
        ({"cents": "9000"}, "deny"),
        ({"cents": True, "to": {"country": "NL"}}, "deny"),
        ({}, "deny"),
    ],
)
def test_the_first_rule_that_matches_decides_and_an_odd_argument_opens_nothing(args, decision):
    assert decide(Subject("tool:refund", args)) == decision


@pytest.mark.parametrize(
    ("url", "is_allowed"),
    [
        ("https://API.example.com./v1/a?b", True),
        ("https://a.b.cdn.example/v1", True),
        ("https://api.example.com.evil.test/v1", False),
        ("https://api.example.com@evil.test/v1", False),
        ("https://evil.test/?https://api.example.com/v1", False),
        ("https://evilcdn.example/v1", False),
        ("http://api.example.com/v1", False),
        ("https://api.example.com/v10", False),
        ("https://api.example.com/v1/%2e%2e/admin", False),
    ],
)
def test_urls_are_matched_by_their_parts(url, is_allowed):
    subject = Subject("http", {"method": "GET"}, addresses.for_policy(addresses.parse(url)))
    assert decide(subject) == ("allow" if is_allowed else "ask")


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("args.cents = { above", "arg.cents = { above", "4: unknown key 'arg' (is it 'args'?)"),
        ("above", "over", "4: unknown key 'over'"),
        ('target = "http"', 'target = "htp"', "13: unknown target 'htp' (is it 'http'?)"),
        ('"workspace:write"', '"workspace:wirte"', "19: unknown target"),
        ('"api.example.com"', '"https://api.example.com"', "14: a host is"),
        ('method = "get"\ndecision = "allow"', 'method = "get"\ndecision = "alow"', "16: decision must be"),
        ('method = "get"\ndecision = "allow"', 'method = "get"', "12: decision must be"),
        ("max = 2000", 'max = "2000"', "9: max takes a number"),
        ('"get"', '"gte"', "15: the method is"),
        ('"tool:refund"', '"tool:refund, tool:pay"', "3: unknown target"),
        ("max = 2000", "max = ", "9: Invalid value"),
        ("\n[[rule]]", "\n[[rules]]", "2: unknown key 'rules'"),
    ],
)
def test_a_malformed_or_misspelt_policy_is_refused_with_its_line(old, new, complaint):
    with pytest.raises(Invalid) as caught:
        parse("p.toml", RULES.replace(old, new, 1).replace("\n", "\r\n"))
    assert str(caught.value).startswith(f"p.toml:{complaint}")


def test_an_empty_ceiling_opens_nothing(box):
    box.configure(f'policy.ceiling = "{box.write("ceiling.toml", "")}"')
    assert "ceiling.toml is empty" in box.error("daemon", "start")


def test_the_untrusted_profile_denies_with_a_recorded_error_that_a_tool_loop_cannot_hide(attached, provider):
    @chidori.tool
    def wipe():
        raise AssertionError

    async def main():
        for call in (chidori.workspace.write("a", ""), chidori.http("GET", "http://127.0.0.1:1/")):
            with pytest.raises(Denied, match="untrusted profile"):
                await call
        return [await chidori.workspace.list(), await chidori.prompt("Wipe.", tools=[wipe], model="m")]

    provider.will(calls_tool("wipe", "{}"), says("All done."))
    assert attached.run(main, policy="untrusted") == attached.replay(main) == [[], "All done."]
    assert 'tool "wipe" failed: tool:wipe is denied' in attached.warnings()[-1]


REFUNDS = """
    @chidori.tool
    def refund(cents):
        effect(cents)
        return cents

    async def main(input):
        done = await asyncio.gather(*map(refund, input), return_exceptions=True)
        return [each if isinstance(each, int) else f"{type(each).__name__}: {each}" for each in done]
"""


def test_many_approvals_wait_at_once_record_who_gave_them_and_are_never_asked_again(box):
    box.agent(REFUNDS)
    box.ctl("run", "agent.py", "--id", "r", "-i", "[20, 30, 40]", code=4)
    assert [wait["details"] for wait in box.lines("inbox")] == [
        f'{{"name":"refund","args":{{"cents":{n}}}}}' for n in (20, 30, 40)
    ]
    assert "--seq" in box.error("approve", "r")
    box.ctl("approve", "r", "--seq", 2)
    box.ctl("wait", "r", code=4)
    kill(box.daemon.pid)
    token = box.ctl("token", "create", "ada", "--role", "approver").stdout
    box.ctl("deny", "r", "--seq", 1, "--reason", "no receipt", env={"CHIDORI_TOKEN": token})
    box.ctl("approve", "r", "--seq", 3, env={"CHIDORI_TOKEN": token})
    assert box.json("wait", "r")["output"] == ["Denied: tool:refund was denied by ada: no receipt", 30, 40]
    records = box.lines("trace", "r")
    assert [each.get("approved_by") for each in records] == [None, getpass.getuser(), "ada"]
    assert box.effects() == ["30", "40"] and not any("earlier_attempts" in each for each in records)

    box.write("p.toml", RULES.replace("5000", "35"))
    assert [each["decision"] for each in box.lines("policy", "check", "p.toml", "--run", "r")] == ["ask", "ask", "deny"]
    box.write("p.toml", "[[rule]]\ntarget = 'tool:*'\ndecision = 'permit'")
    assert "p.toml:3" in box.error("run", "agent.py", "--policy", "p.toml")


def test_a_terminal_shows_the_arguments_and_offers_once_always_or_no(box):
    box.agent(
        REFUNDS.replace(
            "await asyncio.gather(*map(refund, input), return_exceptions=True)", "[await refund(n) for n in input]"
        )
    )
    ours, theirs = pty.openpty()
    process = box.spawn("chidorictl", "run", "agent.py", "--supervised", "-i", "[1, 2, 3]", stdin=theirs, stderr=theirs)
    for cents, answer in ((1, b"once\n"), (2, b"always\n")):
        shown = b""
        while b"[once/always/no]" not in shown:
            shown += os.read(ours, 4096)
        assert b'{"cents":%d}' % cents in shown
        os.write(ours, answer)
    box.finish(process)
    assert box.effects() == ["1", "2", "3"]


@pytest.mark.parametrize("nested", [False, True])
def test_an_approval_does_not_cover_a_call_that_comes_back_with_other_arguments(attached, nested):
    paid = []

    @chidori.tool
    def refund(cents):
        paid.append(cents)

    def asks_for(cents):
        async def main():
            await (chidori.step("wrap", lambda: refund(cents)) if nested else refund(cents))

        return main

    attached.run_until_paused(asks_for(20), policy="supervised")
    attached.approve()
    attached.run_until_paused(asks_for(200), lax=not nested)
    (wait,) = attached.get().run.waits
    assert (wait.kind, '"cents":200' in wait.details, paid) == ("approval", True, [])


def test_an_approval_does_not_outlast_a_tighter_policy(attached):
    async def main():
        await chidori.tool(print)("refund")

    attached.run_until_paused(main, policy="supervised")
    attached.approve()
    with pytest.raises(Denied):
        attached.run(main, policy="untrusted")


def test_the_ceiling_holds_whatever_a_run_asks_for_and_a_branch_has_its_parents_policy(box):
    (box.home / "ceiling.toml").write_text(
        '[[rule]]\ntarget = "tool:refund"\nargs.cents.above = 25\ndecision = "deny"\nreason = "too much"'
    )
    box.configure('policy.ceiling = "ceiling.toml"')
    box.agent(REFUNDS, "s.py")
    assert box.json("run", "s.py", "--trusted", "-i", "[20, 30]")["output"] == [
        20,
        "Denied: tool:refund is denied: too much",
    ]
    box.agent("async def main():\n    return await chidori.branch([{'source': 's.py', 'input': [1]}])")
    (outcome,) = box.json("run", "agent.py", "--id", "r", "--supervised")["output"]
    assert outcome["status"] == "paused" and "asks first" in outcome["pending_prompt"]
    box.ctl("approve", "r")
    assert box.json("wait", outcome["branch_id"])["output"] == [1]
    assert (
        "untrusted"
        in box.json(
            "branch-rerun",
            "r",
            "0",
            "--policy",
            box.write("none.toml", '[[rule]]\ntarget = "*"\ndecision = "deny"\nreason = "untrusted"'),
        )["output"][0]
    )
