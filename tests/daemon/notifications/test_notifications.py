"""`[[notify]]`: what is sent, how it is signed, and that nothing is lost while a receiver or the daemon is down."""

import asyncio
import base64
import json
import tomllib

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from chidori_client import Diverged, chidori
from chidori_journal.errors import Invalid
from chidorid.config import Config
from chidorid.notifications import deliveries
from chidorid.notifications.posting import Refusal
from chidorid.notifications.receivers import receivers_of
from support.attached import Attached
from support.box import kill, until

SECRET = "whsec_" + base64.b64encode(bytes(range(32))).decode()
PRIVATE = "ada@example.com"


def received(site, path, secret):
    visits = [visit for visit in site.visits if visit.path == path]
    return [Webhook(secret).verify(visit.body, visit.headers) for visit in visits]


def pending(box):
    return [receiver["pending"] for receiver in box.json("daemon", "status")["notify"]]


def test_each_event_is_sent_once_signed_and_without_the_runs_data(box, site):
    box.env["HOOK_SECRET"] = SECRET
    box.configure(f"""
        [[notify]]
        url = "{site.url}/people"
        [[notify]]
        url = "{site.url}/ends"
        on = ["completed"]
        secret_env = "HOOK_SECRET"
    """)
    box.ctl("daemon", "start")
    refunds = []

    @chidori.tool
    async def refund(to):
        refunds.append(to)
        await asyncio.Event().wait()

    async def main():
        await chidori.input(f"Refund {PRIVATE}?")
        await refund(PRIVATE)
        raise ValueError(PRIVATE)

    async def other():
        return await chidori.now() and PRIVATE

    other.__name__ = "main"  # It stands for a later version of the same agent.
    with box.channel() as channel:
        run, finished = Attached(box, channel, "r"), Attached(box, channel, "done")
        run.run_until_paused(main, policy="supervised")
        run.answer("yes")
        run.run_until_paused(main)
        run.approve()
        run.run_until(main, lambda: refunds)
        until(lambda: [wait.kind for wait in run.get().run.waits] == ["doubt"])
        run.resolve(result=b"null")
        with pytest.raises(Diverged):
            run.run(other)
        with pytest.raises(ValueError, match=PRIVATE):
            run.run(main)
        finished.run(other)

        # None of these is an event.
        finished.replay(other)
        box.ctl("export", "r", "--fixture", "fixture")
        box.ctl("import", "fixture/r", "--id", "copy")
    until(lambda: pending(box) == [0, 0])

    default_secret = (box.home / "webhook.secret").read_text().strip()
    run_fields = {"run_id": "r", "root_id": "r", "agent": "main"}
    events = {each["type"]: each["data"] for each in received(site, "/people", default_secret)}
    assert [events[f"run.{name}"].pop("since")[-1] for name in ("question", "approval", "in_doubt")] == ["Z"] * 3
    assert events == {
        "run.question": run_fields | {"seq": 1, "occurrence": 1},
        "run.approval": run_fields | {"seq": 2, "occurrence": 1, "target": "tool:refund"},
        "run.in_doubt": run_fields | {"seq": 2, "occurrence": 1},
        "run.diverged": run_fields,
        "run.failed": run_fields,
    }
    assert [(each["type"], each["data"]["run_id"]) for each in received(site, "/ends", SECRET)] == [
        ("run.completed", "done")
    ]
    assert len({visit.headers["webhook-id"] for visit in site.visits}) == len(site.visits) == 6
    with pytest.raises(WebhookVerificationError):
        received(site, "/ends", default_secret)


def test_a_notification_outlives_a_dead_receiver_a_kill_and_a_new_url_but_not_its_run(box, site):
    site.pages["/token-in-path"] = lambda page: page.reply(status=503)
    config = f'notify = [{{ url = "{site.url}/PATH", on = ["completed"], secret = "{SECRET}" }}]'
    box.configure(config.replace("PATH", "token-in-path"))
    box.ctl("daemon", "start")

    async def main():
        return "done"

    with box.channel() as channel:
        for run_id in ("kept", "deleted"):
            assert Attached(box, channel, run_id).run(main) == "done"
    until(lambda: box.json("daemon", "status")["notify"][0]["error"] == "HTTP 503")
    status = box.ctl("daemon", "status").stdout
    assert f"{site.url}: 2 pending" in status and "token-in-path" not in status + box.log()
    box.ctl("delete", "deleted")
    assert pending(box) == [1]

    kill(box.daemon.pid)
    box.configure(config.replace("PATH", "repaired"))
    box.ctl("daemon", "start")
    until(lambda: received(site, "/repaired", SECRET) and pending(box) == [0])
    assert [each["data"]["run_id"] for each in received(site, "/repaired", SECRET)] == ["kept"]
    attempts = [visit for visit in site.visits if json.loads(visit.body)["data"]["run_id"] == "kept"]
    assert len({(visit.headers["webhook-id"], visit.body) for visit in attempts}) == 1


def test_a_refused_notification_is_retried_and_holds_up_no_other_until_a_410(monkeypatch):
    monkeypatch.setattr(deliveries, "_FIRST_BACKOFF_S", 0.001)
    attempts, refusals = [], {b"bad": Refusal("HTTP 400"), b"gone": Refusal("HTTP 410", is_gone=True)}

    async def attempt(key):
        attempts.append(key)
        return refusals.get(key)

    async def wait_for(condition):
        async with asyncio.timeout(30):
            while not condition():
                await asyncio.sleep(0.001)

    async def main():
        queue = deliveries.Deliveries(attempt)
        queue.add(b"bad")
        await wait_for(lambda: attempts.count(b"bad") >= 3)
        queue.add(b"good")
        queue.add(b"gone")
        await wait_for(lambda: b"gone" in attempts)
        queue.add(b"later")
        await asyncio.sleep(0.05)
        assert attempts.count(b"good") == attempts.count(b"gone") == 1 and b"later" not in attempts
        refusals.clear()
        queue.retry_now()
        await wait_for(lambda: b"later" in attempts and attempts.count(b"gone") == 2)
        queue.stop()

    asyncio.run(main())


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('url = "example.com/secret-path"', r"notify\[0\].url: give a URL"),
        ('url = "https://a.test", on = ["aproval"]', "'approval', 'question'"),
        ('url = "https://a.test", secret = "hunter2"', "24 to 64 bytes in base64"),
        ('url = "https://a.test", secret_env = "UNSET"', "no variable UNSET"),
        ('url = "https://a.test" }, { url = "https://a.test"', "the same URL"),
    ],
)
def test_a_bad_receiver_is_refused_without_quoting_a_secret(table, cause):
    with pytest.raises(Invalid, match=cause) as refused:
        receivers_of(Config.check(tomllib.loads(f"notify = [{{ {table} }}]"), ""), {}, lambda: SECRET)
    assert "secret-path" not in str(refused.value) and "hunter2" not in str(refused.value)
