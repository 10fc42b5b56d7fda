"""One cycle of the soak's work. Every result is checked, so that work which has stopped cannot pass for flat.

Ids, labels, keys, sources and values are new in each cycle, so that whatever is kept for each of them shows.
"""

import json
import secrets
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from chidori_client.sync import Client
from support import events
from support.api import body_of, client, new_token
from support.box import until

CONFIG = """
retention = {{ completed = "60s", failed = "60s", cancelled = "60s" }}
runs.warm_s = 3
http.listen = "127.0.0.1:0"
providers.openai.max_concurrent = 3
hosts."127.0.0.1:{port}".max_concurrent = 3
queues.orders = {{ concurrency = 8, per_key = 1 }}
notify = [{{ url = "{site}/hook", on = ["approval", "question", "failed"] }}]
"""

_POLICY = """
[[rule]]
target = "tool:refund"
decision = "ask"
[[rule]]
target = "tool:*"
decision = "allow"
"""
_ORDERS = 60
_ORDERS_AT_ONCE = 12
_SETTLING_S = 5
_RETENTION_TIMEOUT_S = 300
_TURNS = 8
_VIEWS = ("overview", "calls", "calls/1", "conversations", "search?text=ok", "changes", "children", "output", "source")
_PAGES = ("run-counts", "inbox", "status", "agents", "queues", "workers", "schedules", "spending", "backtests")


def serve_pages(site):
    site.pages["/flaky"] = lambda page: page.reply(b"ok", status=secrets.choice([200, 503]))


class Work:
    """Does each kind of work once in a cycle, all at the same time. `done` counts what has been done."""

    def __init__(self, box, site):
        self.done = Counter()
        self._box, self._site = box, site
        box.env["CHIDORI_POLICY"] = self._policy = str(box.write("policy.toml", site.rule + _POLICY))
        self._client = Client(box.daemon.address, box.token)
        self._http = client(box, new_token(box, "shop", "backend"))
        self._pool = ThreadPoolExecutor(8)
        until(lambda: self._get("workers")["workers"])
        box.ctl("schedule", "add", "tick", "--agent", "tick", "--cron", "*/5 * * * * *")
        # This run and its stream last for the whole soak.
        self._start("listener", "listener", None)
        self._listening = self._pool.submit(events.all_events, self._http, "listener")

    def cycle(self, number):
        kinds = (self._orders, self._conversation, self._endings, self._launched, self._program)
        for job in [self._pool.submit(kind, f"{kind.__name__[1:]}-{number}") for kind in kinds]:
            job.result()
        self._poll()
        assert not self._listening.done(), self._listening.result()

    def wait_for_retention(self):
        """Wait until the cycle's runs are deleted, so that each sample finds the daemon in the same state."""
        deadline = time.monotonic() + _RETENTION_TIMEOUT_S
        while kept := self._kept():
            assert time.monotonic() < deadline, f"retention has not deleted {kept}"
            time.sleep(2)
        time.sleep(_SETTLING_S)  # The runs' values are collected after the runs.

    def close(self):
        self._http.post("/v1/runs/listener/cancel", json={"force": True})
        self._pool.shutdown(cancel_futures=True)
        self._http.close()
        self._client.close()

    def _kept(self):
        runs = self._get("runs")["runs"]
        return [run["run_id"] for run in runs if run["agent"] not in ("tick", "listener")]

    def _orders(self, name):
        for first in range(0, _ORDERS, _ORDERS_AT_ONCE):
            self._some_orders([f"{name}-{first + number}" for number in range(_ORDERS_AT_ONCE)])

    def _some_orders(self, ids):
        for run_id in ids:
            options = {"policy": self._policy, "labels": {"customer": run_id}, "queue": "orders", "key": run_id}
            self._client.start("order", self._input(), id=run_id, **options)
        for run_id in ids:
            assert self._follow(run_id)["output"] == ["ok", "ok", 200, run_id]
            self.done["runs on the worker"] += 1
        fork = body_of(self._http.post(f"/v1/runs/{ids[0]}/fork", json={}), 201)["run_id"]
        self._follow(fork)
        self._get(f"runs/{fork}/compare/{ids[0]}")
        body_of(self._http.delete(f"/v1/runs/{ids[-1]}"))

    def _conversation(self, run_id):
        self._start("conversation", run_id, [])
        token = body_of(self._http.post(f"/v1/runs/{run_id}/tokens", json={"signals": ["say"]}), 201)["token"]
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(
            base_url=self._http.base_url, headers=headers, timeout=40, trust_env=False, verify=False
        ) as browser:
            for turn in range(_TURNS):
                with events.following(browser, run_id) as stream:  # The reader hangs up in the middle.
                    next(stream)
                    path, headers = f"/v1/runs/{run_id}/signals/say?wait=reply", {"Idempotency-Key": str(turn)}
                    assert body_of(browser.post(path, json=secrets.token_hex(), headers=headers))["reply"] == turn + 1
                self.done["turns of conversations"] += 1
        self._post(run_id, "cancel")
        self._follow(run_id, "cancelled")

    def _endings(self, name):
        """Take runs through the ways in which they wait for a person, and in which they end badly."""
        for verb, status in (("approve", "completed"), ("deny", "failed"), ("cancel", "cancelled")):
            run_id = self._client.start("refund", id=f"{name}-{verb}", policy=self._policy)
            self._post(run_id, "answer", seq=self._wait_for(run_id, "input"), answer="yes")
            seq = self._wait_for(run_id, "approval")
            self._post(run_id, verb, **({} if verb == "cancel" else {"seq": seq}))
            self._follow(run_id, status)
            self.done["runs that asked a person"] += 1
        assert self._http.get(f"/v1/runs/{name}").status_code == 404
        assert self._http.get("/v1/runs", headers={"Authorization": f"Bearer {name}"}).status_code == 401

    def _launched(self, run_id):
        box = self._box.with_project(self._new_project(run_id))
        flags = ("--id", run_id, "--input", json.dumps(self._input()), "--env", "SHOP_TOKEN")
        box.ctl("run", "coder.py", "--workspace", ".", *flags, env={"SHOP_TOKEN": secrets.token_hex()})
        assert self._get(f"runs/{run_id}")["output"] == f"{run_id}\nok\nok"
        self._view(run_id)
        box.edit("coder.py", "Fix it.", "Fix it well.")
        assert box.json("backtest", "coder.py", "--label", f"suite={run_id}")["verdict"] == "changed"
        self.done.update(["launched runs with commands", "backtests"])

    def _program(self, run_id):
        box = self._box.with_project(self._new_project(run_id))
        assert box.ctl("exec", "--id", run_id, "--", "sh", "program.sh", self._site.url).stdout.split() == ["2", "ok"]
        self._view(run_id)
        box.ctl("verify", ".", run_id)
        box.ctl("drill", ".", run_id, "--repeats", "1", "--sample", "1")
        self.done.update(["programs under exec", "verifications", "drills"])

    def _poll(self):
        for page in _PAGES:
            self._get(page)
        assert self._http.get("/metrics").status_code == 200
        ticks = self._get("runs?label=schedule=tick&status=completed")["runs"]
        assert ticks or until(lambda: self._get("runs?label=schedule=tick&status=completed")["runs"])

    def _new_project(self, name):
        """Return a folder with the agents, whose sources differ from all earlier ones."""
        folder = self._box.project.with_name(name)
        folder.mkdir()
        for file in ("coder.py", "program.sh"):
            (folder / file).write_text(f"{(self._box.project / file).read_text()}# {name}\n")
        (folder / "notes").write_text(f"{name}\n")
        return folder

    def _input(self):
        return {"site": self._site.url, "text": secrets.token_hex(2000)}

    def _start(self, agent, run_id, input):
        request = {"agent": agent, "id": run_id, "input": input, "labels": {"customer": run_id}}
        body_of(self._http.post("/v1/runs", json=request), 201)

    def _follow(self, run_id, status="completed"):
        assert events.all_events(self._http, run_id)[-1]["status"] == status, self._get(f"runs/{run_id}")
        self.done["event streams"] += 1
        return self._get(f"runs/{run_id}")

    def _wait_for(self, run_id, kind):
        waits = lambda: [wait for wait in self._get(f"runs/{run_id}")["waits"] if wait["kind"] == kind]  # noqa: E731
        return until(waits)[0]["seq"]

    def _view(self, run_id):
        for view in _VIEWS:
            self._get(f"runs/{run_id}/{view}")

    def _get(self, path):
        self.done["HTTP reads"] += 1
        return body_of(self._http.get(f"/v1/{path}"))

    def _post(self, run_id, verb, **body):
        return body_of(self._http.post(f"/v1/runs/{run_id}/{verb}", json=body))
