"""Recorded HTTP: the guard on addresses, streams and crashes."""

import asyncio
import gzip
import threading

import httpx
import httpx2
import pytest

from chidori_client import Denied, HttpError, chidori
from chidorid.web.addresses import is_public
from support.box import kill, until


@pytest.fixture
def policy(site, tmp_path):
    (tmp_path / "policy.toml").write_text('profile = "trusted"\n' + site.rule)
    return tmp_path / "policy.toml"


def test_the_rule_for_addresses():
    private = """127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.0.1 169.254.0.7 100.64.0.1 224.0.0.1
        255.255.255.255 :: ::1 fe80::1%eth0 fd00::1 ff02::1 ::ffff:127.0.0.1 64:ff9b::a00:1 2002:7f00:1:: ::10.0.0.1"""
    assert not any(map(is_public, private.split()))
    assert all(map(is_public, ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]))


def test_a_request_is_recorded_and_replay_makes_none(attached, site, policy):
    site.pages["/moved"] = lambda page: page.reply(status=303, location="/zipped")
    site.pages["/zipped"] = lambda page: page.reply(gzip.compress(b'{"a": 1}'), content_encoding="gzip", x_kind="z")

    async def main():
        binary = await chidori.http("POST", site.url, body=bytes(range(256)), params={"q": "a b"})
        moved = await chidori.http("POST", f"{site.url}/moved", json={"b": 2})
        return [binary.status, binary.content, moved.json(), moved.headers["X-Kind"]]

    assert attached.run(main, policy=policy) == attached.replay(main) == [200, bytes(range(256)), {"a": 1}, "z"]
    assert [(each.method, each.path) for each in site.visits] == [
        ("POST", "/?q=a+b"),
        ("POST", "/moved"),
        ("GET", "/zipped"),
    ]


def test_a_private_address_is_refused_unless_the_policy_names_the_host_on_every_redirect(attached, site, policy):
    site.pages["/away"] = lambda page: page.reply(status=302, location=f"http://localhost:{site.port}/inner")

    async def main():
        for url in (
            f"http://localhost:{site.port}/inner",
            f"http://[::ffff:127.0.0.1]:{site.port}/",
            f"{site.url}/away",
        ):
            with pytest.raises(Denied, match="name the host"):
                await chidori.http("GET", url)

    attached.run(main, policy=policy)
    assert [each.path for each in site.visits] == ["/away"]


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_the_transport_serves_blocking_and_async_clients(attached, site, policy, library):
    site.pages["/login"] = lambda page: page.reply(set_cookie="sid=cookie-value; Path=/")
    site.pages["/drop"] = lambda page: page.connection.shutdown(2)

    def blocking():
        with library.Client(transport=chidori.http_transport(), base_url=site.url) as client:
            client.get("/login")
            return b"\x00\xff" in client.post("/upload", files={"f": b"\x00\xff"}).content

    async def main():
        uploaded = await asyncio.to_thread(blocking)
        async with library.AsyncClient(transport=chidori.http_transport()) as client:
            with pytest.raises(library.TransportError):
                await client.post(f"{site.url}/drop")
            return [uploaded, (await client.get(site.url)).text]

    assert attached.run(main, policy=policy) == attached.replay(main) == [True, "ok"]
    assert len(site.visits) == 4 and site.visits[1].headers["cookie"] == "sid=cookie-value"


def test_two_streams_to_one_url_deliver_before_they_end_and_replay_in_the_other_order(attached, site, policy):
    started = threading.Barrier(3)
    site.pages["/"] = lambda page: page.events([page.body.decode(), lambda _: started.wait(30), "end"])

    def asking(names, live):
        async def read(client, name, firsts):
            async with client.stream("POST", site.url, content=name) as response:
                lines = []
                async for line in response.aiter_lines():
                    lines += [line] if line else []
                    if len(lines) == 1 and line:
                        firsts.append(name)
                        if live and len(firsts) == 2:
                            started.wait(30)
            return name, lines

        async def main():
            async with httpx2.AsyncClient(transport=chidori.http_transport()) as client:
                firsts = []
                return dict(await asyncio.gather(*(read(client, name, firsts) for name in names)))

        return main

    expected = {name: [f"data: {name}", "data: end"] for name in "ab"}
    assert attached.run(asking("ab", True), policy=policy) == attached.replay(asking("ba", False)) == expected


def test_an_error_status_that_failed_a_run_is_retried_alone(attached, site, policy):
    site.pages["/flaky"] = lambda page: page.reply(status=500 if len(site.visits) == 2 else 200)

    async def main():
        return [(await chidori.http("GET", site.url + path)).raise_for_status().status for path in ("/", "/flaky")]

    with pytest.raises(HttpError, match="HTTP 500"):
        attached.run(main, policy=policy)
    assert attached.run(main, retry_failed=True) == attached.replay(main) == [200, 200]
    assert [each.path for each in site.visits] == ["/", "/flaky", "/flaky"]


@pytest.mark.parametrize(
    ("method", "victim", "visits"), [("POST", "agent", 1), ("POST", "daemon", 1), ("GET", "daemon", 2)]
)
def test_a_crash_repeats_only_a_safe_request(box, site, policy, method, victim, visits):
    go = threading.Event()
    site.pages["/"] = lambda page: go.wait(60) and page.reply(b"done")
    box.agent(f"async def main():\n    return (await chidori.http({method!r}, {site.url!r})).text")
    box.start("--policy", policy)
    until(lambda: site.visits)
    if victim == "agent":
        box.kill_agent()
    else:
        kill(box.daemon.pid)
    until(lambda: victim == "daemon" or box.json("show", "r")["epoch"] == 2)
    go.set()
    if (method, victim) == ("POST", "daemon"):
        assert box.json("wait", "r", code=4)["waits"][0]["kind"] == "doubt"
        box.ctl("resolve", "r", "--result", '{"body": "done"}')
    assert (box.json("wait", "r")["output"], len(site.visits)) == ("done", visits)


def test_a_streamed_body_goes_on_where_it_was_when_the_daemon_died(box, site, policy):
    site.pages["/"] = lambda page: page.events(["a", lambda _: len(site.visits) > 1 or page.wait_for_hangup(), "b"])
    box.agent(f"""
        import httpx2
        def main():
            with httpx2.Client(transport=chidori.http_transport()).stream("GET", "{site.url}") as response:
                return [effect(line) or line for line in response.iter_lines() if line]
    """)
    box.start("--policy", policy)
    until(box.effects)
    kill(box.daemon.pid)
    assert box.json("wait", "r")["output"] == ["data: a", "data: b"] and len(site.visits) == 2


def test_a_bug_in_the_daemon_is_not_blamed_on_a_provider(box, site):
    box.allow("http")
    buggy = """
        import runpy
        from chidorid.effects.http import Http

        Http.perform = None
        runpy.run_module("chidorid", run_name="__main__")
    """
    box.write("buggy_daemon.py", buggy)
    box.spawn("python", "buggy_daemon.py")
    until(lambda: box.daemon)
    box.agent(f"async def main(): await chidori.http('GET', '{site.url}')")
    box.ctl("run", "agent.py", "--id", "r", code=1)
    assert box.json("trace", "r")["error_type"] == "chidori.InternalError"
