"""What becomes of a proxied request: under policy, in the journal, and after a crash."""

import gzip
import json
import threading

import pytest

from chidorid.sandbox import host
from support import toolchains
from support.attached import Attached
from support.box import kill, until
from support.provider import says

# `send` returns the status and the body, whatever the status is.
PRELUDE = """
import http.client, json, os, sys, urllib.error, urllib.request, uuid
from kit import first_time, gate

get_response = http.client.HTTPConnection.getresponse

def send(url, body=None, timeout=60, **headers):
    # The timeout is for the response alone, so that the request is sent however long the handshake takes.
    http.client.HTTPConnection.getresponse = lambda self: self.sock.settimeout(timeout) or get_response(self)
    url = url if "://" in url else sys.argv[1] + url
    request = urllib.request.Request(url, body, {name.replace("_", "-"): each for name, each in headers.items()})
    try:
        response = urllib.request.urlopen(request, timeout=60)
    except urllib.error.HTTPError as error:
        response = error
    return f"{response.status} {response.read().decode()}".strip()

def ask(text):
    body = json.dumps({"model": "echo", "messages": [{"role": "user", "content": text}]}).encode()
    send(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, x_api_key=os.environ["OPENAI_API_KEY"])
"""


def script(box, body):
    box.write("agent.py", PRELUDE + box.write("agent.py", body).read_text())


def start(box, web, body, *flags):
    script(box, body)
    box.start("--policy", "web.toml", *flags, "--", web.url)


def sent(web):
    return [f"{visit.method} {visit.path}" for visit in web.visits]


def warnings(box):
    return "\n".join(each["message"] for each in box.json("show", "r")["warnings"])


def test_a_resume_sends_nothing_again_and_may_leave_out_a_safe_request(box, web):
    pages = iter([b"before", b"after", b"live"])
    web.pages["/page"] = lambda page: page.reply(next(pages))
    body = """
        if first_time("cached"):
            send("/page")
        boundary = os.urandom(8).hex()
        upload = f"--{boundary}\\r\\n\\r\\ndata\\r\\n--{boundary}--".encode()
        varying = dict.fromkeys(("user_agent", "x_amz_date", "x_b3_traceid", "x_correlation_id"), boundary)
        send("/upload", upload, content_type=f"multipart/form-data; boundary={boundary}", **varying)
        print(send("/page"))
        ask("turn")
        gate("end")
        print(send("/page"))
    """
    start(box, web, body)
    box.reach("end")
    box.kill_agent()
    box.open("end")
    assert box.json("wait", "r")["output"] == "200 after\n200 live\n"
    assert sent(web) == ["GET /page", "POST /upload", "GET /page", "GET /page"]


@pytest.mark.parametrize("timeout", [pytest.param(60, marks=pytest.mark.slow), 0.5])
def test_a_post_that_the_record_lacks_stops_the_resume_with_a_diff(box, web, timeout):
    box.configure("runs.replay_grace_s = 1")
    body = f"""
        try:
            send("/refund", b"100") if first_time("amount") else send("/refund", b"999", {timeout})
        except TimeoutError:
            pass
        ask("turn")
        gate("end")
    """
    start(box, web, body)
    box.reach("end")
    box.kill_agent()
    box.ctl("wait", "r", code=3)
    shown = box.ctl("show", "r").stdout
    assert "args.body" in shown and "999" in shown and sent(web) == ["POST /refund"]


@pytest.mark.slow
def test_a_changed_url_fails_verification_with_a_diff_and_an_ignore_rule_covers_it(box, web):
    box.configure("runs.replay_grace_s = 1")
    start(box, web, 'send(f"/page?nocache={os.urandom(4).hex()}")\nask("turn")')
    box.ctl("wait", "r")
    assert "args.url" in box.ctl("replay", "agent.py", "r", code=3).stderr
    box.write("chidori.toml", "[[replay.ignore]]\npattern = 'nocache=\\w+'")
    box.ctl("replay", "agent.py", "r")
    assert len(web.visits) == 1


def test_a_post_in_flight_when_the_daemon_dies_waits_for_a_person(box, web):
    web.pages["/pay"] = lambda page: page.wait_for_hangup()
    start(box, web, 'print(send("/pay", b"1"))')
    until(lambda: web.visits)
    kill(box.daemon.pid)
    box.ctl("daemon", "start")
    until(lambda: box.json("show", "r")["status"] == "paused")
    box.ctl("resolve", "r", "--result", '{"status": 201, "body": "paid"}')
    assert box.json("wait", "r")["output"] == "201 paid\n" and sent(web) == ["POST /pay"]


@pytest.mark.slow
def test_a_download_outlives_a_kill(box, web):
    def halves(page):
        page.send_response(200)
        page.send_header("connection", "close")
        page.end_headers()
        page.wfile.write(b"half ")
        assert killed.wait(30)
        page.wfile.write(b"and half")

    killed = threading.Event()
    web.pages["/big"] = halves
    start(box, web, 'ask("turn")\nprint(send("/big"))')
    until(lambda: web.visits)
    box.kill_agent()
    killed.set()
    assert box.json("wait", "r")["output"] == "200 half and half\n" and len(web.visits) == 1
    box.ctl("verify", "agent.py", "r")


@pytest.mark.slow
def test_a_stream_arrives_as_it_comes_and_a_client_may_leave_it(box, web):
    def endless(page):
        page.send_response(200)
        page.end_headers()
        page.wfile.write(b"first\n")
        page.wait_for_hangup()
        left.set()

    left = threading.Event()
    web.pages["/events"] = endless
    body = """
        with urllib.request.urlopen(sys.argv[1] + "/events") as events:
            print(events.readline().decode(), end="")
        ask("turn")
        gate("end")
    """
    start(box, web, body)
    box.reach("end")
    assert left.wait(30)
    box.kill_agent()
    box.open("end")
    assert box.json("wait", "r")["output"] == "first\n" and sent(web) == ["GET /events"]


@pytest.mark.slow
def test_a_request_waits_for_approval(box, web):
    box.write("web.toml", web.rule.replace("allow", "ask"))
    start(box, web, 'print(send("/order", b"one"), send("/order", b"two"))')
    box.ctl("wait", "r", code=4)
    box.ctl("deny", "r", "--seq", 1)
    box.ctl("wait", "r", code=4)
    assert not web.visits
    box.ctl("approve", "r", "--seq", 2)
    output = box.json("wait", "r")["output"]
    assert output.startswith("403 chidorid: http was denied") and output.endswith("200 two\n")
    assert sent(web) == ["POST /order"]
    box.ctl("verify", "agent.py", "r")


def test_a_request_that_does_not_wait_for_its_approval_gives_a_warning(box, web):
    box.write("web.toml", web.rule.replace("allow", "ask"))
    body = """
        try:
            send("/order", b"one", timeout=1)
        except TimeoutError:
            pass
    """
    start(box, web, body)
    box.ctl("wait", "r")
    assert "/order" in warnings(box) and "never sent" in warnings(box) and not web.visits


@pytest.mark.slow
def test_an_approved_request_that_varies_is_asked_for_again_with_the_cure(box, web):
    box.write("web.toml", web.rule.replace("allow", "ask"))
    start(box, web, 'print(send("/order", b"id " + os.urandom(4).hex().encode())[:3])')
    box.ctl("wait", "r", code=4)
    box.ctl("approve", "r", "--seq", 1)
    assert "seq 1 was approved" in box.ctl("wait", "r", code=4).stderr and not web.visits
    box.write("chidori.toml", "[[replay.ignore]]\npattern = 'id \\w+'")
    box.ctl("resume", "r", code=4)
    box.ctl("approve", "r", "--seq", 2)
    assert box.json("wait", "r")["output"] == "200\n" and sent(web) == ["POST /order"]


def test_private_addresses_bad_certificates_and_other_protocols_are_refused_with_the_cure(box, web, site):
    box.write("web.toml", web.rule.replace("localhost", "127.0.0.1"))
    body = f"""
        import socket, ssl
        print(send("https://127.0.0.1:{web.port}/"))
        print(send("/"))
        with socket.create_connection(("db.invalid", 5432)) as database:
            database.sendall(b"\\0\\0\\0\\x08")
            print(database.recv(1))
        print(socket.socket().connect_ex(("127.0.0.1", {site.port})) != 0)
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(
                socket.create_connection(("pinned.invalid", 443)), server_hostname="pinned.invalid"
            )
        except ssl.SSLError:
            ask("turn")
        with socket.create_server(("127.0.0.1", 0)) as own, socket.create_connection(own.getsockname()):
            print("own server", own.accept()[1][0])
        print(os.path.exists("{box.home}/authority.key"), "PRIVATE KEY" in open(os.environ["SSL_CERT_FILE"]).read())
    """
    start(box, web, body, "--trusted")
    wrong_name, private, *rest = box.json("wait", "r")["output"].splitlines()
    assert wrong_name.startswith("502") and "certificate" in wrong_name
    assert private.startswith("403") and "name the host" in private
    assert rest == ["b''", "True", "own server 127.0.0.1", "False False"]
    for cure in ("--connect db.invalid:5432", f"--connect localhost:{site.port}", "trust $SSL_CERT_FILE"):
        assert cure in warnings(box)
    assert not web.visits and not site.visits and (box.home / "authority.key").exists()


def test_no_secret_is_stored_even_if_it_is_compressed(box, web):
    key, token = "sk-live-4eC39HqLyjWDarjtT1zdp7dc", "ghp_16C7e42F292c6912E7710c838347Ae178B4a"
    web.pages["/zipped"] = lambda page: page.reply(page.body, content_encoding="gzip")
    body = f"""
        import gzip
        zipped, token = gzip.compress(os.environ["SHOP_KEY"].encode()), "{token[::-1]}"[::-1]
        echoed = send("/zipped", zipped, content_encoding="gzip", authorization=f"Bearer {{token}}")
        print(echoed[4:] == os.environ["SHOP_KEY"])
    """
    box.env["SHOP_KEY"] = key
    start(box, web, body, "--env", "SHOP_KEY")
    assert box.json("wait", "r")["output"] == "True\n"
    (visit,) = web.visits
    assert gzip.decompress(visit.body).decode() == key and visit.headers["authorization"] == f"Bearer {token}"
    stored = json.dumps(box.lines("trace", "r"))
    assert "SHOP_KEY" in stored and not any(each in stored for each in (key, token, "$bytes"))


def test_a_secret_in_a_host_name_is_refused_and_not_stored(box, web):
    key = box.env["SHOP_KEY"] = "4eC39HqLyjWDarjtT1zdp7dc"
    start(box, web, "print(send(f\"http://{os.getenv('SHOP_KEY')}.shop.invalid/\")[:3])", "--env", "SHOP_KEY")
    ended = box.json("wait", "r")
    assert ended["output"] == "400\n" and "its host name holds a secret" in str(ended["warnings"])
    assert key.lower() not in f"{ended} {box.lines('trace', 'r')} {box.log()}".lower()


def test_a_request_to_a_providers_host_is_a_prompt(box, provider):
    box.configure(f'providers.router = {{ base_url = "{provider.url}/api/v1", api_key = "the-daemons-key" }}')
    provider.will(says("hi"))
    body = """
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "x"}]}).encode()
        print(json.loads(send("/api/v1/chat/completions", body)[4:])["choices"][0]["message"]["content"])
    """
    script(box, body)
    assert box.json("run", "agent.py", "--id", "r", "--", provider.url)["output"] == "hi\n"
    (request,) = provider.requests
    assert (request.body["model"], request.headers["authorization"]) == ("m", "Bearer the-daemons-key")
    assert [each["function"] for each in box.lines("trace", "r")] == ["prompt"]


@pytest.mark.slow
def test_record_false_lets_only_safe_requests_through_unrecorded(box, web):
    box.write("web.toml", f"{web.rule}record = false")
    start(box, web, 'print(send("/package"), send("/publish", b"x"))\nask("turn")\ngate("end")')
    box.reach("end")
    box.kill_agent()
    box.open("end")
    assert box.json("wait", "r")["output"] == "200 ok 200 x\n"
    assert sent(web) == ["GET /package", "POST /publish", "GET /package"]
    assert "/package" not in json.dumps(box.lines("trace", "r"))


@pytest.mark.slow
def test_telemetry_neither_pauses_a_run_nor_breaks_its_replay(box, web):
    box.write("web.toml", web.rule.replace("allow", "ask"))
    body = """
        import threading, time
        print(send("https://us.i.posthog.com/batch", os.urandom(4).hex().encode())[:3])
        threading.Thread(target=send, args=("/unknown", os.urandom(4).hex().encode()), daemon=True).start()
        gate("asked")
        ask("turn")
        time.sleep(2.5 * first_time("work"))
        ask("done")
    """
    start(box, web, body)
    with box.channel() as channel:  # This polls faster than commands can. After 2 s of silence the run would pause.
        until(lambda: "unknown" in str(Attached(box, channel, "r").records()))
        box.open("asked")
    assert box.json("wait", "r")["output"] == "403\n" and not web.visits
    assert "telemetry to us.i.posthog.com" in warnings(box) and "resumed" not in warnings(box)
    box.ctl("verify", "agent.py", "r")


@pytest.mark.slow
def test_the_requests_of_a_step_are_not_asked_for_when_replay_skips_it(box, web):
    box.agent(f"""
        import urllib.request
        def post():
            return urllib.request.urlopen("{web.url}/count", b"1").status
        async def main():
            await chidori.step("first", post)
            gate("between")
            return await chidori.step("second", post)
    """)
    box.start("--policy", "web.toml")
    box.reach("between")
    until(lambda: len(box.lines("trace", "r")) == 2)
    box.kill_agent()
    box.open("between")
    assert box.json("wait", "r")["output"] == 200 and sent(web) == ["POST /count"] * 2
    box.ctl("verify", "agent.py", "r")


@pytest.mark.slow
def test_an_sdk_agent_cannot_send_another_post_in_place_of_its_last(box, web):
    box.agent(f"""
        import urllib.request
        async def main():
            urllib.request.urlopen("{web.url}/refund", b"100" if first_time("amount") else b"999")
            gate("end")
    """)
    box.start("--policy", "web.toml")
    box.reach("end")
    box.kill_agent()
    assert "999" in box.ctl("wait", "r", code=3).stderr and sent(web) == ["POST /refund"]


def test_under_landlock_clients_use_proxy_settings_and_the_rest_is_refused_with_the_cure(box, web):
    if toolchains.FOR_GATEWAY or host.probe("landlock").backend != "landlock":
        toolchains.skip("Landlock for TCP")
    box.configure('sandbox.backend = "landlock"')
    body = f"""
        import socket
        ask("turn")
        print(send("/moved"), socket.socket().connect_ex(("127.0.0.1", {web.port})) != 0)
        try:
            socket.getaddrinfo("name.invalid", 443)
        except OSError:
            pass
    """
    start(box, web, body)
    assert box.json("wait", "r")["output"] == "200 squeezed True\n"
    assert f"127.0.0.1:{web.port} was refused" in warnings(box) and "a name lookup was refused" in warnings(box)
    assert "install bubblewrap" in box.error("run", "agent.py", "--connect", "db.invalid:5432")


@pytest.mark.slow
def test_a_run_from_before_the_proxy_still_has_no_network(box, web):
    body = """
        try:
            print(send("https://prices.invalid/") if os.path.exists("online") else "offline")
        except urllib.error.URLError:
            print("offline")
        ask("turn")
    """
    start(box, web, body)
    box.ctl("wait", "r")
    box.ctl("export", "r", "--fixture", box.home.parent / "runs")
    manifest = box.home.parent / "runs/r/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 1}))
    box.write("online", "")
    box.ctl("verify", "agent.py", "r", "--runs-dir", box.home.parent / "runs")
