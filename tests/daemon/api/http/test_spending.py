"""Spending over time counts each request once, and keeps nothing of an erased customer."""

import pytest

from support import api
from support.api import body_of
from support.box import kill


def spending(box, **query):
    with api.client(box) as http:
        found = body_of(http.get("/v1/spending", params=query))
    assert sum(bucket["requests"] for bucket in found["buckets"]) == found["total"]["requests"]
    return found["total"]


def requests_by_agent(box):
    return {each["name"]: each["requests"] for each in spending(box)["agents"]}


def test_each_request_counts_once_through_kills_forks_imports_and_pruning_until_it_is_erased(box, provider):
    box.env |= provider.env
    box.configure('prices."openai:priced" = { input = 2.0, output = 10.0 }')
    box.agent("async def main():\n    await chidori.prompt('child', model='openai:unpriced')", "child.py")
    box.agent("""
        async def main():
            await chidori.prompt("first", model="openai:priced")
            await chidori.call_agent("child.py", {})
            await chidori.input("Go on?")
            await chidori.prompt("last", model="openai:priced")
    """)
    question = box.json("run", "agent.py", "--id", "r", code=4)["waits"][0]
    kill(box.daemon.pid)
    box.ctl("answer", "r", "yes")
    box.ctl("wait", "r")
    box.ctl("fork", "r", "--at", question["seq"] + 1, "--id", "fork")
    box.ctl("wait", "fork")
    total, stats = spending(box), box.json("stats")
    assert requests_by_agent(box) == {"agent.py": 4} and len(provider.requests) == 4
    assert total["token_usage"] == stats["token_usage"]
    assert (total["cost_usd"], total["unpriced_requests"]) == (None, 1)
    priced, unpriced = total["models"]
    assert priced["cost_usd"] == pytest.approx(stats["known_cost_usd"]) and priced["cost_usd"] > 0
    assert (unpriced["cost_usd"], unpriced["requests"]) == (None, 1)
    assert spending(box, bucket="hour", model=priced["name"])["cost_usd"] == priced["cost_usd"]

    box.ctl("export", "r", "--fixture", "runs")
    box.ctl("import", "runs/r", "--id", "imported")
    box.ctl("prune", "--older-than", "0s")
    box.agent("async def main():\n    await chidori.prompt('hi', model='openai:priced')", "for-wilhelmina.py")
    box.ctl("run", "for-wilhelmina.py", "--label", "customer=7")
    assert requests_by_agent(box) == {"agent.py": 4, "for-wilhelmina.py": 1}

    box.ctl("delete", "--label", "customer=7")
    assert requests_by_agent(box) == {"agent.py": 4}
    assert b"wilhelmina" not in (box.home / "store" / "data.mdb").read_bytes()
