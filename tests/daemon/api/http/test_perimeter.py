"""What stands between a request and its route: hosts, origins, TLS and limits."""

import socket
import ssl
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
import trustme

from chidori_journal.errors import Invalid
from chidorid.api.http.errors import HttpError
from chidorid.api.http.rates import RateLimit
from chidorid.config import load_config
from support import api
from support.api import body_of, refusal
from support.box import until

SHOP = "https://shop.example.com"


@pytest.fixture(scope="module")
def served(new_box, tmp_path_factory):
    box = new_box(tmp_path_factory.mktemp("perimeter"))
    try:
        box.configure(f"""
            [http]
            url = "https://Agents.example.com:443/"
            allowed_origins = ["{SHOP}"]
            body_mb = 1
        """)
        box.ctl("daemon", "start")
        yield box
    finally:
        box.close()


@pytest.fixture
def http(served):
    with api.client(served) as client:
        yield client


def connect(url):
    address = urlsplit(str(url))
    return socket.create_connection((address.hostname, address.port), timeout=40)


def exchange(http, request):
    """Send bytes that no HTTP client would, and return the response."""
    with connect(http.base_url) as connection, connection.makefile("rb") as response:
        connection.sendall(request)
        return response.read()


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9", 200),
        ("[::1]:9", 200),
        ("AGENTS.example.com", 200),
        ("rebound.example.com", 403),
        ("127.0.0.1.example.com", 403),
        ("localhost.example.com", 403),
        ("example.com@127.0.0.1", 403),
        ("[", 403),
        ("", 403),
    ],
)
def test_only_the_servers_own_names_are_served(http, host, status):
    for path in ("/v1/runs", "/healthz", "/"):
        assert http.get(path, headers={"Host": host}).status_code == status


@pytest.mark.parametrize("origin", ["null", "http://127.0.0.1:9", "http://shop.example.com", f"{SHOP}.example.org", ""])
def test_another_origin_is_refused_even_with_a_token(http, origin):
    asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    started = http.post("/v1/runs", json={"agent": "a", "id": "foreign"}, headers={"Origin": origin})
    for response in (started, http.options("/v1/runs", headers=asking)):
        assert refusal(response) == (403, "forbidden")
        assert not any(name.startswith("access-control") for name in response.headers)
    assert http.get("/v1/runs/foreign").status_code == 404


def test_a_listed_origin_may_call_with_a_token_but_not_with_the_consoles_session(http):
    asked = http.options("/v1/runs", headers={"Origin": SHOP, "Access-Control-Request-Method": "POST"})
    assert asked.status_code == 204 and "Authorization" in asked.headers["Access-Control-Allow-Headers"]
    assert "Chidori-Session" not in asked.headers["Access-Control-Allow-Headers"]
    for response in (asked, *(http.get(path, headers={"Origin": SHOP}) for path in ("/v1/runs", "/v1/runs/missing"))):
        assert response.headers["Access-Control-Allow-Origin"] == SHOP and response.headers["Vary"] == "Origin"
        assert "Access-Control-Allow-Credentials" not in response.headers
    for own in (str(http.base_url).rstrip("/"), "https://agents.example.com"):
        response = http.get("/v1/runs", headers={"Origin": own})
        assert response.status_code == 200 and "Access-Control-Allow-Origin" not in response.headers


@pytest.mark.parametrize("path", ["/", "/runs/r", "/v1/runs", "/v1/nothing", "/assets/nothing"])
def test_every_response_restrains_the_browser(http, path):
    headers = http.get(path).headers
    policy = dict(each.split(" ", 1) for each in headers["Content-Security-Policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
    assert policy["script-src"] == policy["connect-src"] == "'self'" and "unsafe" not in str(policy)
    assert headers["X-Content-Type-Options"] == "nosniff" and headers["Server"] == "chidorid"
    assert headers["Cache-Control"] == ("no-cache" if "html" in headers["Content-Type"] else "no-store")


def test_an_unknown_path_or_method_has_the_shape_of_every_error(http):
    for path in ("/v1/nothing", "/v1/runs/r/nothing", "/assets/nothing", "/assets/..%2f__init__.py"):
        assert refusal(http.get(path)) == (404, "not_found")
    response = http.put("/v1/runs")
    assert refusal(response) == (405, "method_not_allowed") and response.headers["Allow"] == "GET, POST"
    response = http.get("/v1/runs", headers={"Authorization": "Bearer wrong"})
    assert refusal(response) == (401, "unauthenticated") and response.headers["WWW-Authenticate"] == "Bearer"


def test_a_body_has_a_limit_even_if_it_comes_in_chunks(http):
    fits = b'{"agent": "a"}'.ljust(2**20)
    body_of(http.post("/v1/runs", content=fits), 201)
    for content in (fits + b" ", iter([fits, b" "])):
        response = http.post("/v1/runs", content=content)
        assert refusal(response) == (413, "too_large") and "http.body_mb" in response.text
    assert refusal(http.post("/v1/session", content=b" " * 5000)) == (413, "too_large")
    assert refusal(http.post("/v1/runs", content=fits + b" ", headers={"Authorization": ""}))[0] == 401


def test_a_malformed_request_is_refused_and_its_token_is_not_logged(http, served):
    token = served.token.encode()
    rest = b"Host: localhost\r\nConnection: close\r\nAuthorization: Bearer %b" % token
    for request in (
        b"GET /v1/runs HTTP/1.1\r\n%b\x00\r\n\r\n" % rest,
        b"GET /v1/runs HTTP/1.1\r\n%b%b\r\n\r\n" % (rest, b"x" * 40_000),
        b"GET /v1/runs?token=%b HTTP/9\r\n%b\r\n\r\n" % (token, rest),
        b"GET http://[%b/ HTTP/1.1\r\n%b\r\n\r\n" % (token, rest),
        b"GET /v1/runs/\xff HTTP/1.1\r\n%b\r\n\r\n" % rest,
        b"POST /v1/runs HTTP/1.1\r\n%b\r\nTransfer-Encoding: chunked\r\n\r\nzz%b\r\n" % (rest, token),
    ):
        assert exchange(http, request).split()[1] in (b"400", b"404"), request
    body_of(http.get("/healthz"))
    assert served.token[:20] not in served.log()


def test_bytes_that_are_not_utf8_never_reach_the_store(http, served):
    body_of(http.post("/v1/runs", json={"agent": "a", "id": "latin"}), 201)
    rest = b"Host: localhost\r\nConnection: close\r\nAuthorization: Bearer %b\r\n" % served.token.encode()
    for request in (
        b"POST /v1/runs/latin/signals/s HTTP/1.1\r\n%bIdempotency-Key: \xe9\r\n\r\n",
        b"POST /v1/runs/latin/signals/\xe9 HTTP/1.1\r\n%b\r\n",
        b"POST /v1/runs/latin/signals/s?by=\xe9 HTTP/1.1\r\n%b\r\n",
        b"GET /v1/runs/latin/events HTTP/1.1\r\n%bLast-Event-ID: \xe9\r\n\r\n",
        b'POST /v1/runs HTTP/1.1\r\n%btraceparent: \xe9\r\nContent-Length: 13\r\n\r\n{"agent":"a"}',
    ):
        assert exchange(http, request % rest).split()[1] == b"400", request
    assert body_of(http.get("/v1/runs/latin"))["unread_signals"] == []


def test_a_rate_limit_allows_a_burst_and_then_its_rate_for_each_caller():
    limit = RateLimit(2, "slow down")

    def admitted(caller, now_s):
        for count in range(100):
            try:
                limit.admit(caller, now_s)
            except HttpError as error:
                assert (error.status, error.headers) == (429, {"Retry-After": "1"})
                return count
        raise AssertionError("there is no limit")

    assert [admitted("a", 0), admitted("b", 0), admitted("a", 1), admitted("a", 1000)] == [10, 10, 2, 10]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('listen = "0.0.0.0:8080"', "needs TLS"),
        ('listen = "[::]:8080"', "needs TLS"),
        ('listen = "agents.example.com:8080"', "needs TLS"),
        ('listen = "127.0.0.1:99999"', "over 65535"),
        ('cert = "cert.pem"', "both cert and key"),
        ('allowed_origins = ["*"]', "no path or wildcard"),
        ('url = "https://example.com/agents"', "no path or wildcard"),
    ],
)
def test_an_unsafe_or_malformed_setting_is_refused(tmp_path, table, words):
    (path := tmp_path / "config.toml").write_text(f"[http]\n{table}\n")
    with pytest.raises(Invalid, match=rf"config.toml:[12]: http.*{words}"):
        load_config(path)


@pytest.mark.parametrize("protection", ["behind_proxy = true", 'cert = "c.pem"\nkey = "k.pem"'])
def test_the_config_allows_any_address_with_tls_or_behind_a_proxy(tmp_path, protection):
    (path := tmp_path / "config.toml").write_text(f'[http]\nlisten = "0.0.0.0:8080"\n{protection}\n')
    assert load_config(path).http.listen == "0.0.0.0:8080"


def test_a_bad_certificate_or_a_taken_port_stops_the_daemon_with_the_line(box):
    box.configure('[http]\nkey = "config.toml"\ncert = "config.toml"')
    assert "config.toml:3: http.cert: " in (said := box.error("daemon", "start")) and "no valid pair" in said
    with socket.create_server(("127.0.0.1", 0)) as taken:
        box.configure(f'[http]\nlisten = "127.0.0.1:{taken.getsockname()[1]}"')
        assert "config.toml:2: http.listen: cannot listen" in box.error("daemon", "start")


def test_tls_and_the_limits_on_rates_and_connections(box):
    authority, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(trusting)
    pem = box.project / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    box.configure(f'[http]\ncert = "{pem}"\nkey = "{pem}"\nrequests_per_second = 0.1\nmax_connections = 4')
    url = box.json("daemon", "start")["http_url"]
    assert url.startswith("https://127.0.0.1:")

    def is_served():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/healthz", verify=trusting, trust_env=False).is_success

    with ExitStack() as stack:  # These never begin their handshakes.
        *_, extra = [stack.enter_context(connect(url)) for _ in range(5)]
        extra.settimeout(10)  # A connection that was let in would be dropped later than this.
        assert extra.recv(1) == b"" and not is_served()
    until(is_served)

    with api.client(box, verify=trusting) as http:
        signed_in = http.post("/v1/session", json={"token": box.token})
        assert "; Secure" in signed_in.headers["Set-Cookie"]
        body_of(http.get("/v1/runs"))
        refused = until(lambda: (response := http.get("/v1/runs")).is_error and response)
        assert refusal(refused) == (429, "rate_limited") and int(refused.headers["Retry-After"]) > 0
        # Neither that caller nor a flood of failures from the same address has used up another token's allowance.
        # The flood is pipelined, since a slow machine could not exceed the rate with one request at a time.
        wrong = b"GET /v1/runs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer wrong\r\n%b\r\n"
        with trusting.wrap_socket(connect(url), server_hostname="127.0.0.1") as flood, flood.makefile("rb") as answers:
            flood.sendall(wrong % b"" * 400 + wrong % b"Connection: close\r\n")
            assert b"that many had no valid token" in answers.read()
        body_of(http.get("/v1/runs", headers={"Authorization": f"Bearer {api.new_token(box, 'rae', 'reader')}"}))
        with pytest.raises(httpx.TransportError):
            http.get(url.replace("https", "http"))


def test_the_api_costs_nothing_until_it_is_on(box):
    box.finish(box.spawn("chidorictl", "daemon", "start"))  # The daemon of `box.ctl` has its libraries loaded already.
    daemon = psutil.Process(box.daemon.pid)

    def footprint():
        ports = {each.laddr.port for each in daemon.net_connections("tcp") if each.status == "LISTEN"}
        return len(ports), any("/aiohttp/" in each.path for each in daemon.memory_maps())

    assert footprint() == (1, False)  # That port is the gateway's.
    api.http_url(box)
    assert footprint() == (2, True)
