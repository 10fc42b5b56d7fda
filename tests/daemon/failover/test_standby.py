"""A standby forwards whatever it is asked, and holds it while no daemon is active."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import grpc
import httpx
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from chidori_journal.errors import Invalid
from chidori_journal.storage.postgres.members import Folder, Member, MemberState
from chidori_proto.v1 import runs_pb2
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from chidorid.config import Config
from chidorid.failover.addresses import advertised, require_reachable
from support import api, events
from support.box import until
from support.failover import Pair
from support.provider import chunk, says, streams


@pytest.fixture
def cluster(cluster, warm_daemons):
    cluster.warm_daemons, cluster.lease_s = warm_daemons, 6  # No stall may change the roles.
    return cluster


def grpc_health(box):
    with box.channel("") as channel:
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status
    return health_pb2.HealthCheckResponse.ServingStatus.Name(status)


@pytest.mark.postgres
def test_an_operator_on_a_standbys_host_needs_no_settings(cluster):
    active, standby = cluster.add(), cluster.add()
    standby.agent("async def main(): return 7")
    run_id = standby.json("run", "agent.py")["run_id"]
    assert active.json("show", run_id[:6])["output"] == 7
    standby.agent("async def main(given): return [given, len(given['text'])]", "echo.py")
    standby.ctl("run", "echo.py", "--id", "echo", "-i", f"text={standby.token}")
    given, length = active.json("show", "echo")["output"]
    assert given["text"].startswith("__redacted_CHIDORI_TOKEN.") and length == len(standby.token)
    assert "no run" in standby.error("show", "nobody")
    assert "unknown or revoked" in standby.error("daemon", "status", env={"CHIDORI_TOKEN": "wrong"})

    status = standby.json("daemon", "status")
    assert (status["role"], status["pid"]) == ("standby", cluster.pid(standby))
    assert status["active_address"] == active.daemon.address
    assert active.json("daemon", "status")["role"] == "active"
    assert (grpc_health(active), grpc_health(standby)) == ("SERVING", "NOT_SERVING")
    standby.configure('http.listen = "127.0.0.1:0"')
    assert standby.json("daemon", "reload")["needs_restart"] == ["http"]
    standby.configure("")

    # A bare client has no retries. Its request is held, and then served by the daemon that held it.
    os.kill(cluster.pid(active), signal.SIGKILL)
    until(lambda: (found := standby.json("daemon", "status"))["forwarding_error"] or found["role"] == "active")
    start = runs_pb2.StartRequest(id="held", agent="a", input=b"{}", attach={}, lease_secret="ab" * 24)
    with standby.channel() as channel:
        runs = RunsStub(channel)
        token = runs.Start(start).token
        assert runs.Start(start, wait_for_ready=True).token == token  # The answer to a start may be lost.
        start.lease_secret = "cd" * 24
        with pytest.raises(grpc.RpcError, match="is held by"):
            runs.Start(start)
    assert standby.json("daemon", "status")["pid"] == cluster.pid(standby)

    # Another daemon's operator token is good until that daemon has a new one.
    old_token = {"CHIDORI_TOKEN": active.token}
    standby.ctl("ls", env=old_token)
    (active.home / "operator.token").unlink()
    cluster.start(active)
    active.ctl("ls")
    assert "unknown or revoked" in standby.error("ls", env=old_token)
    assert active.json("daemon", "stop")["pid"] == cluster.pid(active)
    assert cluster.role(standby) == "active"


@pytest.mark.postgres
def test_http_streams_and_sessions_outlast_a_failover(cluster, provider):
    pair = Pair(cluster, lambda box: f'http.listen = "{box.listen}"', provider.env)
    old, new = pair.roles()
    test_is_over = threading.Event()
    provider.will(streams(chunk(content="lost"), lambda _: test_is_over.wait(60)), says("whole"))
    old.agent("""
        async def main():
            async for _ in chidori.stream("Hi", model="openai:gpt-4o-mini"):
                pass
            message = await chidori.wait_signal("say")
            await message.reply(len(message.payload))
    """)
    old.start()

    def client(box, **headers):
        return httpx.Client(base_url=f"http://{box.listen}", headers=headers, timeout=40, verify=False)

    with client(old) as at_old, client(new) as at_new, ThreadPoolExecutor() as pool:
        assert at_old.get("/healthz").status_code == 200
        assert api.refusal(at_new.get("/healthz")) == (503, "standby")
        assert api.refusal(at_new.get("/v1/runs")) == (401, "unauthenticated")
        assert api.refusal(at_new.get("/", headers={"Origin": "https://other.test"})) == (403, "forbidden")
        link, _, code = api.sign_in_link(new).partition("#code=")
        assert link == f"http://{new.listen}/sign-in"
        own_origin = {"Origin": f"http://{new.listen}"}
        signed_in = api.body_of(at_new.post("/v1/session", json={"code": code}, headers=own_origin), 201)
        at_new.headers["Chidori-Session"] = signed_in["proof"]

        with events.following(at_new, "r") as stream:
            seen = events.up_to(stream, type="text")
            os.kill(cluster.pid(old), signal.SIGSTOP)
            listing = pool.submit(at_new.get, "/v1/runs")
            with pytest.raises(httpx.RemoteProtocolError):
                seen.extend(stream)
        test_is_over.set()
        assert [run["run_id"] for run in api.body_of(listing.result())["runs"]] == ["r"]

        # The daemon that wakes is a standby, and forwards a body that is larger than any buffer on the way.
        os.kill(cluster.pid(old), signal.SIGCONT)
        until(lambda: "no longer the active daemon" in old.log())
        status = old.json("daemon", "start")  # The folder is unlocked for a moment, but no second daemon is started.
        assert (status["role"], status["pid"]) == ("standby", cluster.pid(old))
        browser = {"Authorization": f"Bearer {api.browser_token(new, 'r', signals=['say'])}"}
        with client(old, **browser) as page, client(old, Authorization=f"Bearer {old.token}") as back_end:
            assert page.get("/healthz").status_code == 503
            assert api.refusal(page.post("/v1/runs/r/signals/say", json="x" * 10**5)) == (413, "too_large")
            answer = back_end.post("/v1/runs/r/signals/say?wait=reply", json="x" * 3 * 10**6)
            assert api.body_of(answer)["reply"] == 3 * 10**6
            assert events.texts(events.all_events(page, "r")) == {1: "whole"}
        seen += events.all_events(at_new, "r", seen[-1]["id"])
        assert events.texts(seen) == {1: "whole"}
        assert [event["type"] for event in seen if event["type"] in ("text", "reset")] == ["text", "reset", "text"]
        assert at_new.get("/healthz").status_code == 200


@pytest.mark.parametrize(
    ("tcp", "expected"),
    [
        (None, "unix:///socket"),
        ({"listen": "127.0.0.1:0"}, "unix:///socket"),
        ({"listen": "127.0.0.1:7477"}, "127.0.0.1:7477"),
        ({"listen": "0.0.0.0:7477"}, "set tcp.advertise"),
        ({"listen": "daemon.test:0"}, "set tcp.advertise"),
        ({"listen": "127.0.0.1:7477", "advertise": "daemon.test:7477"}, "needs TLS"),
    ],
)
def test_a_daemon_advertises_only_an_address_that_can_work(tcp, expected):
    config = Config.check({"tcp": tcp}, "")
    if " " in expected:
        with pytest.raises(Invalid, match=expected):
            advertised(config, "unix:///socket")
    else:
        assert advertised(config, "unix:///socket") == (expected, "")


def test_a_daemon_refuses_to_stand_by_for_one_that_it_cannot_reach():
    own = Member(boot_id="here", address="tls://b.test:7477")
    active = MemberState("a", Member("a.test", "there", "unix:///socket"), True, 0, 0, silent_s=0, folder=Folder())
    with pytest.raises(Invalid, match=r"another machine, a\.test, and that daemon has no address"):
        require_reachable(own, [active])
    require_reachable(own, [replace(active, silent_s=60)])
    require_reachable(replace(own, boot_id="there"), [active])
