"""An ask reaches its run once and gets one reply, whichever process dies meanwhile."""

import asyncio
import json
from dataclasses import asdict

import pytest

from chidori_client import AskTimeout, Conflict, InvalidCall, NewRun, NoReply, Signal, chidori
from support.box import kill


def test_an_ask_is_answered_once_through_kills_of_the_asker_the_agent_and_the_daemon(box):
    box.agent("""
        from chidori_client.sync import chidori

        def main():
            total = 0
            while (message := chidori.wait_signal(["add", "stop"])).name == "add":
                total += message.payload
                chidori.step("think", gate, "thinking")
                message.reply({"total": total})
            return total
    """)
    box.start()
    first = box.spawn("chidorictl", "ask", "r", "add", 5, "--key", "k")
    box.reach("thinking")
    kill(first.pid)
    box.kill_agent()
    box.reach("thinking")
    assert "--key k" in box.error("ask", "r", "add", 5, "--key", "k", "--timeout", 0.01)
    second = box.spawn("chidorictl", "ask", "r", "add", 2, "--json")
    kill(box.daemon.pid)
    box.open("thinking")
    assert json.loads(box.finish(second).stdout)["reply"] == {"total": 7}
    assert "did not reply to stop" in box.error("ask", "r", "stop")
    assert box.json("wait", "r")["output"] == 7
    assert json.loads(box.ctl("ask", "r", "add", 5, "--key", "k").stdout) == {"total": 5}
    assert "takes no more signals" in box.error("ask", "r", "add", 1)


def test_concurrent_first_messages_start_one_run_and_each_get_their_own_reply(service):
    async def main(input):
        for turn in range(5):
            message = await chidori.wait_signal("say")
            await message.reply({"echo": message.payload, "turn": turn})

    async def backend(client):
        def ask(n):
            return client.ask(service.id, "say", n, key=f"k{n}", start=NewRun(service.agent, {"first": n}))

        replies = await asyncio.gather(*map(ask, [0, 1, 2, 3, 4, 0, 1]))
        assert [reply["echo"] for reply in replies] == [0, 1, 2, 3, 4, 0, 1] and replies[5:] == replies[:2]
        assert sorted(reply["turn"] for reply in replies[:5]) == [0, 1, 2, 3, 4]

    service.run(main, backend)


def test_a_start_whose_signal_is_refused_starts_nothing(service):
    async def main(input):
        message = await chidori.wait_signal("say")
        return [message.payload, message.sender, message.reply_to, await message.reply("to nobody")]

    async def backend(client):
        start = NewRun(service.agent)
        with pytest.raises(InvalidCall, match="a signal's name"):
            await client.signal_with_start(service.id, "", start=start)
        assert await client.list(agent=service.agent) == []
        first = await client.signal_with_start(service.id, "say", 1, start=start, key="k", sender="ada")
        assert await client.result(service.id) == [1, f"ada (via {service.token_name})", None, False]
        again = await client.signal_with_start(service.id, "say", 1, start=start, key="k")
        assert [(each.started, each.duplicate) for each in (first, again)] == [(True, False), (False, True)]

    service.run(main, backend)


def test_an_ask_outlives_a_timeout_and_a_failure_and_only_its_first_reply_counts(service):
    attempts = []

    def look_up():
        attempts.append(1)
        if len(attempts) == 1:
            raise ValueError("the database is down")

    async def main(input):
        message = await chidori.wait_signal("say")
        await chidori.wait_signal("go")
        await chidori.step("look up", look_up)
        return [await message.reply(None), await chidori.reply(message.reply_to, "second")]

    async def backend(client):
        with pytest.raises(AskTimeout) as timed_out:
            await client.ask(service.id, "say", timeout=0.01, start=NewRun(service.agent))
        key = timed_out.value.key
        await client.signal(service.id, "go", key="plain")
        with pytest.raises(NoReply, match="the database is down"):
            await client.ask(service.id, "say", key=key)
        await client.resume(service.id, retry_failed=True)
        assert await client.ask(service.id, "say", key=key) is None
        assert await client.result(service.id) == [True, False]
        assert any("has had a reply already" in warning for warning in (await client.get(service.id)).warnings)
        assert await client.result(await client.fork(service.id, at=4)) == [False, False]

    service.run(main, backend)


def test_asks_cross_continue_with_unless_the_agent_forgets_them(service):
    async def main(input):
        if "pending" in input:
            await chidori.reply(input["pending"], "passed on")
            await (await chidori.wait_signal("unread")).reply("read later")
            await chidori.wait_signal("never")
        await (await chidori.wait_signal("early")).reply("before")
        await chidori.wait_signal("forgotten")
        await chidori.continue_with({"pending": (await chidori.wait_signal("kept")).reply_to})

    async def backend(client):
        def ask(name, **options):
            return client.ask(service.id, name, key=name, **options)

        assert await ask("early", start=NewRun(service.agent)) == "before"
        with pytest.raises(AskTimeout):
            await ask("unread", timeout=0)
        forgotten, kept = await asyncio.gather(ask("forgotten"), ask("kept"), return_exceptions=True)
        assert isinstance(forgotten, NoReply) and "continue_with" in str(forgotten)
        assert [kept, await ask("unread"), await ask("early")] == ["passed on", "read later", "before"]
        calls = [event.function async for event in _until_paused(client, service.id) if event.kind == "call"]
        assert calls.count("reply") == 3

    service.run(main, backend)


async def _until_paused(client, run_id):
    async for event in client.watch(run_id):
        yield event
        if event.kind == "status" and event.run.status == "paused":
            return


def test_the_key_of_a_plain_signal_cannot_be_asked_with(service):
    async def main(input):
        await chidori.wait_signal("never")

    async def backend(client):
        await client.signal_with_start(service.id, "say", start=NewRun(service.agent), key="k")
        with pytest.raises(Conflict, match="expected no reply"):
            await client.ask(service.id, "say", key="k")

    service.run(main, backend)


def test_a_signal_that_an_agent_passes_on_has_only_its_three_fields():
    assert asdict(Signal("say", 1, "ada", "ask-1")) == {"name": "say", "payload": 1, "sender": "ada"}


def test_a_secret_in_a_reply_is_neither_stored_nor_shown(shared_box, tmp_path):
    box, secret = shared_box.with_project(tmp_path), "sk-live-9f8e7d6c5b4a3f2e1d0c"
    box.agent("async def main():\n    await (await chidori.wait_signal('say')).reply(os.environ['SHOP_API_KEY'])")
    box.ctl(
        "run", "agent.py", "--id", "secret-reply", "--detach", "--env", "SHOP_API_KEY", env={"SHOP_API_KEY": secret}
    )
    reply = box.json("ask", "secret-reply", "say")["reply"]
    assert "SHOP_API_KEY" in reply and secret not in reply
