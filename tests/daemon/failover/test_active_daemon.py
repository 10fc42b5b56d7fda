"""Only the holder of the store's lease acts, and trouble with the database loses nothing."""

import os
import signal
import threading
from contextlib import closing

import pytest

from chidori_journal.storage.lmdb.store import LmdbStore
from support.box import until
from support.postgres import PASSWORD, Link
from support.provider import fails, once_set, says
from support.stores import create

pytestmark = pytest.mark.postgres


def test_callers_wait_through_a_restart_of_the_database_and_nothing_is_paid_twice(cluster, provider):
    box = cluster.add(env=provider.env)
    box.agent("""
        async def main():
            await chidori.step("before", lambda: gate("outage"))
            return await chidori.prompt("one", model="openai:gpt-4o-mini")
    """)
    box.start()
    box.reach("outage")
    cluster.postgres.stop()
    try:
        box.open("outage")
        waiting = box.spawn("chidorictl", "wait", "r")
        until(lambda: "waiting for the database" in box.log())
        assert provider.requests == []
    finally:
        cluster.postgres.start()
    box.finish(waiting)
    assert len(provider.requests) == 1
    assert cluster.sql("SELECT epoch FROM chidori.lease") == [(1,)]


def test_a_daemon_that_was_frozen_does_not_send_the_request_that_was_due(cluster, provider):
    old, new = (cluster.add(env=provider.env | {"OPENAI_API_KEY": f"key-{name}"}) for name in ("old", "new"))

    def freeze_and_ask_for_a_retry(exchange):
        os.kill(cluster.pid(old), signal.SIGSTOP)
        fails(500, retry_after_ms=1)(exchange)

    provider.will(freeze_and_ask_for_a_retry)
    old.agent("async def main(): return await chidori.prompt('one', model='openai:gpt-4o-mini')")
    old.spawn("chidorictl", "run", "agent.py", "--id", "r", "--detach")
    until(lambda: cluster.role(new) == "active")
    os.kill(cluster.pid(old), signal.SIGCONT)
    until(lambda: cluster.role(old) == "standby")
    assert new.json("wait", "r")["output"] == "ok"
    assert [each.headers["authorization"] for each in provider.requests] == ["Bearer key-old", "Bearer key-new"]


def test_a_launched_agent_stops_trusting_its_lease_before_a_standby_could_take_over(cluster, warm_daemons):
    cluster.warm_daemons, cluster.lease_s = warm_daemons, 10
    box = cluster.add()
    box.agent("""
        from chidori_client._concurrency.scope import current_scope

        async def main():
            return current_scope.get().owner.opened.result().lease_ttl_ms
    """)
    assert box.json("run", "agent.py")["output"] == 8000
    assert box.finish(box.spawn("python", "agent.py")).stdout == "30000\n"  # An attached run outlasts a failover.


def test_a_daemon_that_is_cut_off_for_long_stands_by_and_catches_up(cluster, link):
    old = cluster.add("store.outage_s = 0.5", url=link.url(cluster.database))
    new = cluster.add()
    with link.down():
        until(lambda: (cluster.role(old), cluster.role(new)) == ("standby", "active"))
        new.agent("async def main(): return 7")
        new.ctl("run", "agent.py", "--id", "r")
    os.kill(cluster.pid(new), signal.SIGTERM)
    until(lambda: cluster.role(old) == "active")
    assert old.json("show", "r")["output"] == 7


@pytest.mark.slow
def test_a_standby_that_finds_the_database_first_after_an_outage_leaves_the_lease_alone(cluster, link, warm_daemons):
    cluster.warm_daemons, cluster.lease_s = warm_daemons, 10
    with closing(Link(cluster.postgres)) as standbys_link:
        cluster.add(url=link.url(cluster.database))
        cluster.add(url=standbys_link.url(cluster.database))
        with link.down():
            with standbys_link.down():
                until(lambda: cluster.sql("SELECT 1 FROM chidori.lease WHERE expires_at < now()"))
            for _ in range(2):  # Between two of its reports, the standby has asked for the lease.
                [(before,)] = cluster.sql("SELECT now()")
                until(lambda: cluster.sql(f"SELECT 1 FROM chidori.members WHERE seen_at > '{before}'"))  # noqa: B023
        assert until(lambda: cluster.sql("SELECT epoch FROM chidori.lease WHERE expires_at > now()")) == [(1,)]


def test_a_stop_hands_over_and_a_killed_daemon_takes_its_own_lease_back(cluster):
    cluster.lease_s = 3600
    first, second = cluster.add(), cluster.add()
    os.kill(cluster.pid(first), signal.SIGKILL)
    until(lambda: not cluster.role(first))
    cluster.start(first)
    assert (cluster.role(first), cluster.role(second)) == ("active", "standby")
    os.kill(cluster.pid(first), signal.SIGTERM)
    until(lambda: cluster.role(second) == "active")


def test_a_handover_pays_for_no_model_call_twice(cluster, provider, warm_daemons):
    cluster.warm_daemons, cluster.lease_s = warm_daemons, 3600
    old, new = (cluster.add("runs.drain_s = 3600", env=provider.env | {"OPENAI_API_KEY": f"key-{n}"}) for n in "ab")
    may_answer = threading.Event()
    provider.will(once_set(may_answer, says("slow")))
    old.agent("""
        async def ask():
            return await chidori.prompt("Well?", model="openai:gpt-4o-mini")

        async def main(given):
            if given["late"]:
                await chidori.step("before", lambda: gate("before"))
            return [await (chidori.tool(ask)() if given["late"] else ask()), await ask()]
    """)
    old.start("--input", '{"late": false}')
    old.ctl("run", "agent.py", "--id", "late", "--input", '{"late": true}', "--trusted", "--detach")
    old.reach_in_step("before", "late")
    until(lambda: provider.requests)
    os.kill(cluster.pid(old), signal.SIGTERM)
    until(lambda: '"stopping"' in old.log())
    old.open("before")
    assert "the next one will make this call" in until(lambda: old.json("show", "late")["waits"])[0]["prompt"]
    may_answer.set()
    until(lambda: cluster.role(new) == "active")
    assert [new.json("wait", each)["output"] for each in ("r", "late")] == [["slow", "ok"], ["ok", "ok"]]
    # The call inside a tool was not held up, since the tool would then be in doubt.
    assert [each.headers["authorization"][-1] for each in provider.requests] == ["a", "a", "b", "b"]


def test_a_start_that_would_break_a_promise_is_refused_with_the_cure(cluster):
    box = cluster.add(url=cluster.url.replace(PASSWORD, f"{PASSWORD}x"), start=False)
    refusals = [box.finish(box.spawn("chidorid"), 1).stderr]
    assert "password authentication failed" in refusals[-1] and "check [store] url" in refusals[-1]

    box = cluster.add(start=False)
    cluster.sql(f"ALTER DATABASE {cluster.database} SET synchronous_commit = off")
    refusals.append(box.finish(box.spawn("chidorid"), 1).stderr)
    assert "synchronous_commit = off" in refusals[-1]

    cluster.sql(f"ALTER DATABASE {cluster.database} RESET synchronous_commit")
    with closing(LmdbStore(box.home / "store")) as store:
        store.commit([create(1, "a")])
    refusals.append(box.finish(box.spawn("chidorid"), 1).stderr)
    assert "chidorictl migrate" in refusals[-1]

    (box.home / "replica").mkdir(exist_ok=True)
    (box.home / "config.toml").write_text(f'store.url_env = "{cluster.url}"')
    refusals.append(box.finish(box.spawn("chidorid", "--check"), 1).stderr)
    assert "write the URL itself as url" in refusals[-1]

    (box.home / "config.toml").write_text("")
    refusals.append(box.finish(box.spawn("chidorid"), 1).stderr)
    assert "has no [store] now" in refusals[-1]
    assert not any(PASSWORD in each for each in refusals)
