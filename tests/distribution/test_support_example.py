"""The customer-support example, over HTTP, with a real worker and the tokens that its README creates."""

import json
import shutil
from pathlib import Path

import httpx
import pytest

from support.box import kill, until

EXAMPLE = Path(__file__).parents[2] / "examples/support"
CHAT = "/customers/7/conversations/first"


class Shop:
    """The example's processes, and a browser."""

    def __init__(self, box):
        self.box = box
        shutil.copytree(EXAMPLE, box.project, dirs_exist_ok=True, ignore=shutil.ignore_patterns("daemon", "shop-data"))
        box.edit("worker.py", "TURNS_PER_JOURNAL = 20", "TURNS_PER_JOURNAL = 2")
        box.edit("config.toml", "127.0.0.1:7478", "127.0.0.1:0")
        for name in ("config.toml", "policy.toml"):
            shutil.copy(box.project / name, box.home)
        box.ctl("schedule", "add", "nightly", "--agent", "nightly", "--cron", "0 3 29 2 *", "--tz", "Europe/Paris")
        self._worker_token, web_token = (
            box.ctl("token", "create", name, "--role", role).stdout.strip()
            for name, role in (("agents", "worker"), ("web", "backend"))
        )
        self.start_worker()
        box.spawn("uvicorn", "app:app", "--uds", "web.sock", "--no-access-log", env={"CHIDORI_TOKEN": web_token})
        # The server closes a connection after an error or an idle spell, which would race with the next request.
        no_reuse = httpx.Limits(max_keepalive_connections=0)
        transport = httpx.HTTPTransport(uds=str(box.project / "web.sock"), retries=5, limits=no_reuse)
        self.web = httpx.Client(base_url="http://shop", transport=transport, timeout=60)
        until((box.project / "web.sock").exists)

    def start_worker(self):
        self.worker = self.box.spawn("python", "worker.py", env={"CHIDORI_TOKEN": self._worker_token})

    def say(self, text, chat=CHAT, **params):
        return self.web.post(f"{chat}/messages", json={"text": text}, headers={"Idempotency-Key": text}, params=params)

    def decide(self, decision):
        (refund,) = until(lambda: self.web.get("/refunds").json())
        assert (refund["customer"], refund["order"], refund["cents"]) == ("7", "B2", 9900)
        return self.web.post(f"/refunds/{refund['id']}/{decision}", headers={"Staff": "ada"}).raise_for_status()

    def has(self, folder):
        return sorted(path.name for path in (self.box.project / "shop-data" / folder).glob("*"))


@pytest.fixture
def shop(box):
    shop = Shop(box)
    with shop.web:
        yield shop


def test_a_customer_is_served_through_kills_and_then_erased(shop):
    box, web = shop.box, shop.web
    assert shop.say("Hello").status_code == 404
    opened = [
        web.put(f"/customers/7/conversations/{name}").status_code for name in ("first", "first", "second", "third")
    ]
    assert opened == [204, 204, 204, 429]
    web.put("/customers/8/conversations/first").raise_for_status()

    with web.stream("GET", f"{CHAT}/events") as events:
        pieces = (json.loads(line[5:])["text"] for line in events.iter_lines() if line.startswith("data:"))
        assert shop.say("Hello there").json() == {"reply": "Hello there"}
        assert [next(pieces), next(pieces)] == ["Hello ", "there"]

    assert shop.say("refund A1").json() == {"reply": "refund A1 [order A1 was refunded]"}
    assert shop.say("refund B2?", wait=0).status_code == 202
    shop.decide("deny")
    assert "declined" in shop.say("refund B2?").json()["reply"]

    assert shop.say("refund B2!", wait=0).json() == {"idempotency_key": "refund B2!"}
    until(lambda: web.get("/refunds").json())
    kill(shop.worker.pid)
    kill(box.daemon.pid)
    box.ctl("daemon", "start")
    shop.start_worker()
    until(lambda: web.get("/refunds").is_success)
    shop.decide("approve")
    assert "was refunded" in shop.say("refund B2!").json()["reply"]
    assert shop.say("Hello there").json() == {"reply": "Hello there"}
    assert shop.has("refunds") == ["refund-A1", "refund-B2"]
    trace = box.lines("trace", "chat-7-first")
    assert [sum(call["function"] == name for call in trace) for name in ("prompt", "reply")] == [4, 4]
    refunds = [call for call in trace if call["function"] == "tool" and call["args"]["name"] == "refund"]
    assert [(call.get("approved_by"), len(call.get("earlier_attempts", ()))) for call in refunds] == [
        (None, 1),
        (None, 0),
        ("ada (via web)", 1),
    ]

    second = "/customers/7/conversations/second"
    assert "no more refunds today" in shop.say("refund A1", second).json()["reply"]
    assert box.json("wait", box.json("schedule", "run", "nightly")["run_id"])["output"] == {"customers": 1}
    assert "was refunded" in shop.say("again, refund A1", second).json()["reply"]

    web.delete(CHAT).raise_for_status()
    until(lambda: {"name": "first", "open": False} in web.get("/customers/7/conversations").json())
    assert "chat-7-first" not in shop.has("tickets") and "chat-7-second" in shop.has("tickets")
    assert shop.say("Still there?").status_code == 409

    assert web.delete("/customers/7").json() == {"conversations": 2, "problems": []}
    assert web.get("/customers/7/conversations").json() == []
    assert box.json("wait", box.json("schedule", "run", "nightly")["run_id"])["output"] == {"customers": 0}
    assert shop.say("And me?", "/customers/8/conversations/first").json() == {"reply": "And me?"}


@pytest.mark.slow
def test_a_conversation_passes_its_drill(shop):
    shop.web.put(CHAT).raise_for_status()
    shop.say("refund A1").raise_for_status()
    shop.box.write("drilled.py", "from chidori_client import run\nfrom worker import conversation\nrun(conversation)\n")
    shop.worker.terminate()  # A run can be drilled once no process holds it.
    until(lambda: not shop.box.lines("leases"))
    assert shop.box.drill("drilled.py", "chat-7-first")["waits"] == []
