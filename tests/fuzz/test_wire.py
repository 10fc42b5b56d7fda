"""What reaches a daemon over HTTP: providers' replies, and requests to the gateway, the proxy and the event streams.

After each test the daemon must have logged no exception, every view of the runs must open, and the store must be sound.
"""

import asyncio
import base64
import json
import select
import socket
import zlib
from collections import Counter
from contextlib import ExitStack, suppress
from random import Random
from types import SimpleNamespace

import httpx
import pytest

from chidori_client import ProviderError, ReplyError, chidori
from chidori_proto.v1 import runs_pb2
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from fuzz.mutations import SCALE, SEED, mutated_bytes, mutated_document, mutated_text
from fuzz.samples import MODEL_REQUESTS
from fuzz.test_rpcs import start
from support import events, model
from support.api import body_of, client
from support.attached import Attached

pytestmark = pytest.mark.slow

APIS = ("openai", "openai-responses", "anthropic")
CALLS_PER_RUN = 40
PIECES = [b"\n\n", b"\r\n", b"data: ", b"event: error\n", b"[DONE]", b"\\ud800", b"\xff", b"[" * 2000, b"9" * 30]


@pytest.fixture(scope="module")
def daemon(new_box, tmp_path_factory, _provider):
    box = new_box(tmp_path_factory.mktemp("wire"))
    box.env |= _provider.env
    house = f'api = "openai-responses", base_url = "{_provider.url}/v1", api_key = "made-up", max_attempts = 1'
    box.configure(f"""
        runs.lease_ttl_s = 600.0
        http.requests_per_second = 1e6
        providers.openai.max_attempts = 1
        providers.anthropic.max_attempts = 1
        providers.openai-responses = {{ {house} }}
        prices.m = {{ input = 2.0, output = 10.0 }}
    """)
    box.ctl("daemon", "start")
    with box.channel() as channel, client(box) as http:
        yield SimpleNamespace(box=box, channel=channel, http=http, port=int((box.home / "gateway.port").read_text()))
    box.ctl("fsck")
    box.close()


@pytest.fixture(autouse=True)
def no_exception_is_logged(daemon):
    before = len(daemon.box.log())
    yield
    lines = (json.loads(line) for line in daemon.box.log()[before:].split("\n")[:-1] if line.startswith("{"))
    errors = (line["exception"] for line in lines if "exception" in line)
    # The test hangs up on requests that are still being answered.
    logged = {text.rpartition("  File ")[2][:100]: text for text in errors if "ConnectionResetError" not in text}
    assert not logged, "\n".join(text[-900:] for text in logged.values())


def garbling(random):
    """Return a provider's reply that is nearly right, in the API that is asked."""

    def send(exchange):
        parts = []
        script = random.choice(
            [model.sends_then_says] * 3 + [model.reasons_then_sends] * ("responses" in exchange.path)
        )
        asked = {"model": "m", "tools": random.random() < 0.5, "stream": random.random() < 0.7}
        script(SimpleNamespace(path=exchange.path, body=asked, json=parts.append, events=parts.extend))
        if random.random() < 0.1:
            parts[-1] = {"type": "error", "error": {"type": "overloaded_error", "message": "no", "code": 529}}
        texts = [json.dumps(each).replace('"[DONE]"', "[DONE]") for each in listed(mutated_document(random, parts))]
        body = "".join(f"data: {text}\n\n" if asked["stream"] else text for text in texts).encode()
        body = mutated_bytes(random, body, PIECES) if random.random() < 0.2 else body
        exchange.send_response(random.choice([200] * 9 + [400]))
        exchange.send_header("content-type", "text/event-stream" if asked["stream"] else "application/json")
        exchange.send_header("content-length", len(body))
        exchange.end_headers()
        exchange.wfile.write(body)

    return send


def listed(value):
    return value if isinstance(value, list) else [value]


def open_every_view(daemon, run_id):
    def get(path):
        return body_of(daemon.http.get(f"/v1/runs/{run_id}/{path}"))

    for call in get("calls")["calls"]:
        get(f"calls/{call['seq']}")
    for path in ("overview", "conversations", "search?text=send"):
        get(path)
    body_of(daemon.http.get("/v1/spending"))
    assert "\nevent: end\n" in daemon.http.get(f"/v1/runs/{run_id}/events?calls=full").text


def end(daemon, run_id):
    RunsStub(daemon.channel).Cancel(runs_pb2.CancelRequest(run_id=run_id, force=True))
    open_every_view(daemon, run_id)


def test_a_providers_reply_gives_a_response_or_an_error_of_ours(daemon, provider):
    async def main():
        for number in range(CALLS_PER_RUN):
            try:
                async for _ in chidori.stream("Hi", model=f"{APIS[number % 3]}:m"):
                    pass
                outcomes["read"] += 1
            except (ProviderError, ReplyError):
                outcomes["refused"] += 1

    provider.otherwise, outcomes = garbling(Random(SEED)), Counter()
    for _ in range(2 * SCALE):
        attached = Attached(daemon.box, daemon.channel)
        attached.with_client(lambda client, run_id=attached.id: asyncio.wait_for(client.run(main, id=run_id), 100))
        open_every_view(daemon, attached.id)
    assert set(outcomes) == {"read", "refused"}


def test_the_gateway_passes_on_or_refuses_any_request_and_any_reply(daemon, provider):
    random, statuses = Random(SEED), Counter()
    provider.otherwise = garbling(Random(SEED))
    with httpx.Client(base_url=f"http://127.0.0.1:{daemon.port}", timeout=40, trust_env=False, verify=False) as gateway:
        for _ in range(2 * SCALE):
            started = start(daemon.channel)
            for _ in range(CALLS_PER_RUN):
                path, body = random.choice(MODEL_REQUESTS).values()
                content = json.dumps(mutated_document(random, body)).encode()
                content = mutated_bytes(random, content, PIECES) if random.random() < 0.1 else content
                statuses[gateway.post(path, content=content, headers={"x-api-key": started.token}).status_code] += 1
            end(daemon, started.run.id)
    assert {200, 422} <= set(statuses) <= {200, 400, 422}


def test_the_proxy_answers_or_hangs_up_on_any_bytes(daemon):
    """The run's policy denies every request, so nothing is sent on."""
    random = Random(SEED)
    pieces = [
        b"\r\n",
        b"\n",
        b":",
        b"[",
        b"@",
        b"%",
        b"\xff",
        b"\0",
        b" ",
        b"-1",
        b"99999",
        b"x" * 70_000,
        b"\x16\x03\x01",
    ]
    for _ in range(3 * SCALE):
        started = start(daemon.channel)
        token = b"proxy-authorization: Basic %b\r\n" % base64.b64encode(f"run:{started.token}".encode())
        post = b"host: site.invalid\r\ncookie: a=b\r\ncontent-encoding: deflate\r\ntransfer-encoding: chunked\r\n\r\n"
        post += b"%x\r\n%b\r\n0\r\n\r\n" % (len(body := zlib.compress(b"{}")), body)
        samples = [
            (b"POST http://a:b@site.invalid:8080/a/../b?c=%41 HTTP/1.1\r\n", post),
            (b"CONNECT site.invalid:80 HTTP/1.1\r\n", b"\r\nPOST /a?b HTTP/1.1\r\n" + post),
            (b"CONNECT [2001:db8::1]:443 HTTP/1.1\r\n", b"\r\n\x16\x03\x01\x00\x05hello"),
            (b"REFUSED site.invalid:53 HTTP/1.1\r\n", b"\r\n"),
        ]
        with ExitStack() as stack:
            connections = []
            for number in range(CALLS_PER_RUN + 1):
                parts, index = list(random.choice(samples)), random.randrange(2)
                parts[index] = mutated_bytes(random, parts[index], pieces)
                connections.append(stack.enter_context(socket.create_connection(("127.0.0.1", daemon.port), 40)))
                with suppress(ConnectionError):
                    connections[-1].sendall(token.join(parts if number < CALLS_PER_RUN else samples[0]))
            # A request that is unfinished gets no answer, so only the last, which is valid, is waited for.
            assert connections.pop().recv(100).startswith(b"HTTP/1.1 403")
            for connection in select.select(connections, [], [], 0)[0]:
                with suppress(ConnectionError):
                    assert b" 500 " not in connection.recv(2**16)
        end(daemon, started.run.id)


def test_an_events_id_or_a_page_is_refused_or_leads_to_the_end(daemon):
    async def main():
        for _ in range(2):
            async for _ in chidori.stream("one two three", model="echo"):
                pass

    random, statuses, attached = Random(SEED), Counter(), Attached(daemon.box, daemon.channel)
    attached.run(main)
    ids = [event["id"] for event in events.all_events(daemon.http, attached.id)]
    prefix = f"{attached.id} {attached.get().run.created_at_ms} ".encode()
    for _ in range(100 * SCALE):
        # The checksum is put right, or the daemon would look no further.
        data = base64.urlsafe_b64decode(random.choice(ids) + "==")[:-4]
        at = random.randrange(len(data))
        data = data[:at] + random.choice([b"", b"\0", b"\1", b"\2", b"\x7f", b"\xff" * 9 + b"\1"]) + data[at + 1 :]
        made_up = base64.urlsafe_b64encode(data + zlib.crc32(prefix + data).to_bytes(4)).decode().rstrip("=")
        response = daemon.http.get(f"/v1/runs/{attached.id}/events", params={"after": made_up})
        assert response.status_code != 200 or "event: error" not in response.text, data
        statuses[response.status_code] += 1
        name, value = random.choice([("page", "42"), ("label", "a=b"), ("since", "2026-01-31T09:00:00+01:00")])
        statuses[
            daemon.http.get("/v1/runs", params={name: mutated_text(random, value)[:6000].replace("😀", "")}).status_code
        ] += 1
    assert {200, 400} <= set(statuses) <= {200, 204, 400}
