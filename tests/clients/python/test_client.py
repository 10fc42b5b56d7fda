"""What a back end can do with `Client` and a token of the role backend."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest

import chidori_client
from chidori_client import Client, Denied, NewRun, chidori, sync
from support.box import kill
from support.provider import chunk, says, streams
from support.service import Service, next_wait


def text_of(events):
    """Put the streamed text together, as a page would."""
    texts = {}
    for event in events:
        if event.kind in ("text", "reset"):
            texts[event.seq] = texts.get(event.seq, "") + event.text if event.kind == "text" else ""
    return list(texts.values())


def test_runs_are_started_found_and_stopped(service):
    async def main(input):
        await chidori.wait_signal("go")
        return {"twice": input["n"] * 2}

    async def backend(client):
        labels = {"test": service.id, "customer": 7}
        first = await client.start(service.agent, {"n": 1}, labels=labels, key=7, priority=3)
        later = await client.start(service.agent, {"n": 2}, labels={"test": service.id}, after="1h")
        async for event in client.watch(first):
            if event.kind == "status" and event.run.status == "paused":
                break
        run = await client.get(first)
        assert (run.status, run.key, run.priority, run.input, run.labels["customer"]) == (
            "paused",
            "7",
            3,
            {"n": 1},
            "7",
        )
        assert datetime.now(UTC) - run.created_at < timedelta(minutes=5) and not run.is_finished
        assert (await client.get(later)).held_by == "delay"

        assert [each.id for each in await client.list(labels=labels, status="paused", since="1h")] == [first]
        page = await client.list(agent=service.agent, limit=1)
        rest = await client.list(agent=service.agent, page=page.next_page)
        assert [each.id for each in page + rest] == [later, first] and rest.next_page is None
        assert await client.inbox(agent=service.agent) == []

        assert (await client.cancel(later, force=True)).status == "cancelled"
        await client.pause(first)
        receipts = [await client.signal(first, "go", key="once") for _ in range(2)]
        assert [receipt.duplicate for receipt in receipts] == [False, True]
        await client.resume(first)
        assert await client.result(first) == (await client.get(first)).output == {"twice": 2}

        assert (await client.delete(labels=labels, dry_run=True)).runs == (first,)
        assert (await client.delete(labels=labels, compact=False)).runs == (first,)
        await client.delete(later)
        assert await client.list(agent=service.agent) == []

    service.run(main, backend)


def test_requests_are_decided_once_and_under_the_persons_name(service):
    @chidori.tool
    async def refund(cents: int, currency: str = "EUR"):
        return "sent"

    async def main(input):
        size = await chidori.input("Size?", choices=["S", "M"])
        sent = await refund(5)
        try:
            await refund(500)
        except Denied as error:
            return [size, sent, str(error)]

    async def backend(client):
        await client.start(service.agent, id=service.id, policy="supervised")
        question = await next_wait(client, service.id, "input")
        assert await client.inbox(agent=service.agent) == [question] and question.choices == ("S", "M")
        await client.answer(question, "M")
        approval = await next_wait(client, service.id, "approval")
        assert (approval.target, approval.args) == ("tool:refund", {"cents": 5, "currency": "EUR"})
        await client.approve(approval, by="ada")
        second = await next_wait(client, service.id, "approval")
        with pytest.raises(chidori_client.WrongState):
            await client.approve(approval, by="ada")
        await client.deny(service.id, seq=second.seq, reason="too much", by="bob")
        denial = f"tool:refund was denied by bob (via {service.token_name}): too much"
        assert await client.result(service.id) == ["M", "sent", denial]
        calls = [event async for event in client.watch(service.id, functions=["tool"]) if event.kind == "call"]
        assert [call.approved_by for call in calls] == [f"ada (via {service.token_name})", None]

    service.run(main, backend)


def test_a_call_in_doubt_is_resolved_with_a_result_of_none(attached):
    reached = threading.Event()

    @chidori.tool
    async def charge():
        reached.set()
        await asyncio.Event().wait()

    async def main():
        return [await charge()]

    attached.run_until(main, reached.is_set)
    with sync.Client(attached.address, attached.box.token) as client:
        statuses = (event.run for event in client.watch(attached.id) if event.kind == "status")
        (doubt,) = next(run.waits for run in statuses if run.waits)
        assert doubt.kind == "doubt" and doubt.idempotency_key
        client.resolve(doubt, result=None)
    assert attached.run(main) == [None]


def test_a_fork_of_a_queued_run_goes_to_its_workers(service):
    async def main(input):
        return [await chidori.uuid(), await chidori.step("pick", lambda: "first")]

    async def backend(client):
        uuid, _ = await client.result(await client.start(service.agent, id=service.id))
        fork = await client.fork(service.id, at=2, result="other")
        assert await client.result(fork) == [uuid, "other"]
        assert (await client.get(fork)).forked_from == service.id

    service.run(main, backend)


def test_a_watch_gives_each_reply_once_whether_it_was_there_or_came_late(service):
    async def main(input):
        await chidori.wait_signal("go")
        for text in ("one two three", "four five"):
            async for _ in chidori.stream(text, model="echo"):
                pass

    async def backend(client):
        await client.start(service.agent, id=service.id)
        await next_wait(client, service.id, "signal")
        live = []
        async for event in client.watch(service.id, since=(await client.get(service.id)).position):
            if not live:
                await client.signal(service.id, "go")
            live.append(event)
        late = [event async for event in client.watch(service.id)]
        assert text_of(live) == text_of(late) == ["one two three", "four five"]
        assert [event.kind for event in late] == ["call", *["text"] * 3, "call", *["text"] * 2, "call", "status"]
        assert [event.kind async for event in client.watch(service.id, since=late[-1].position)] == ["status"]

    service.run(main, backend)


def test_a_watch_and_an_ask_go_on_through_a_kill_of_the_daemon(box, provider):
    box.env |= provider.env
    box.ctl("daemon", "start")
    service = Service(box)
    provider.will(streams(chunk(content="Lost"), lambda exchange: exchange.wait_for_hangup()), says("Whole reply"))

    async def main(input):
        message = await chidori.wait_signal("say")
        stream = chidori.stream(message.payload, model="openai:m")
        async for _ in stream:
            pass
        await message.reply(stream.response.text)

    def restart():
        kill(box.daemon.pid)
        box.ctl("daemon", "start")

    async def backend(client):
        await client.start(service.agent, id=service.id)
        asking, events = asyncio.create_task(client.ask(service.id, "say", "Hello")), []
        async for event in client.watch(service.id):
            events.append(event)
            if event.kind == "text" and event.text == "Lost":
                await asyncio.to_thread(restart)
        assert text_of(events) == [await asking] == ["Whole reply"]

    service.run(main, backend)


def test_each_refusal_has_a_class_of_its_own(service):
    async def main(input):
        await chidori.wait_signal("never")

    async def backend(client):
        await client.start(service.agent, id=service.id)
        async with Client(service.box.daemon.address, "made-up") as stranger:
            refusals = [
                (chidori_client.Unauthenticated, "unknown or revoked", stranger.list()),
                (chidori_client.NotFound, "no run", client.get("nobody")),
                (chidori_client.NotFound, "no run", anext(client.watch("nobody"))),
                (chidori_client.WrongState, "no open question", client.answer(service.id, "yes")),
                (chidori_client.Forbidden, "role backend", client.resume(service.id, budget=5)),
                (chidori_client.Conflict, "other input", client.start(service.agent, 1, id=service.id)),
                (chidori_client.Conflict, "another agent", client.ask(service.id, "a", start=NewRun("other"))),
                (chidori_client.InvalidCall, "no queue 'nope'", client.start(service.agent, queue="nope")),
                (chidori_client.InvalidCall, "not a duration", client.start(service.agent, after="soon")),
                (chidori_client.InvalidCall, "not a status", client.list(status="done")),
                (chidori_client.InvalidCall, "string or a whole number", client.list(labels={"customer": None})),
                (chidori_client.InvalidCall, "either a run's id or", client.delete(labels={})),
                (chidori_client.InvalidCall, "exactly one", client.resolve(service.id)),
            ]
            for error, message, request in refusals:
                with pytest.raises(error, match=message):
                    await request

    service.run(main, backend)


def test_the_blocking_client_has_every_method():
    def methods(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert methods(sync.Client) == methods(Client)
