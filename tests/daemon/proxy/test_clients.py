"""Ordinary HTTP clients work in the sandbox unchanged, and what they fetched is replayed."""

import functools
import gzip
import hashlib
import subprocess
import threading
import time
import zipfile

import pytest

from support import toolchains

BINARY = bytes(range(256)) * 40
# Each client follows a redirect to a compressed page, reads a stream, and posts a binary page back to be echoed.
PRINTED = f"squeezed one tw\u00f6 three {hashlib.sha256(BINARY).hexdigest()}\n"

PYTHON_CLIENTS = """
    import asyncio, hashlib, sys, urllib.request
    import aiohttp, httpx, requests

    def with_urllib(url, body=None):
        return urllib.request.urlopen(url, body).read()

    def with_requests(url, body=None):
        return requests.request("POST" if body else "GET", url, data=body).content

    def with_httpx(url, body=None):
        return httpx.request("POST" if body else "GET", url, content=body, follow_redirects=True).content

    async def fetch(url, body):
        async with aiohttp.request("POST" if body else "GET", url, data=body) as response:
            return await response.read()

    def with_aiohttp(url, body=None):
        return asyncio.run(fetch(url, body))

    site = sys.argv[1]
    for get in (with_urllib, with_requests, with_httpx, with_aiohttp):
        echoed = get(f"{site}/echo", get(f"{site}/binary"))
        print(get(f"{site}/moved").decode(), get(f"{site}/stream").decode(), hashlib.sha256(echoed).hexdigest())
"""
NODE = """
    import { createHash } from "node:crypto";
    const site = process.argv[2];
    const get = async (path, init) => Buffer.from(await (await fetch(site + path, init)).arrayBuffer());
    const echoed = await get("/echo", { method: "POST", body: await get("/binary") });
    console.log(`${await get("/moved")} ${await get("/stream")}`, createHash("sha256").update(echoed).digest("hex"));
"""
GO = """
    package main

    import ("bytes"; "crypto/sha256"; "fmt"; "io"; "net/http"; "os")

    func read(response *http.Response, err error) []byte {
        if err != nil { panic(err) }
        body, _ := io.ReadAll(response.Body)
        return body
    }

    func main() {
        site := os.Args[1]
        echoed := read(http.Post(site+"/echo", "a/b", bytes.NewReader(read(http.Get(site + "/binary")))))
        fmt.Printf("%s %s %x\\n", read(http.Get(site+"/moved")), read(http.Get(site+"/stream")), sha256.Sum256(echoed))
    }
"""
CURL = """
    echoed=$(curl -sS $0/binary | curl -sS --data-binary @- $0/echo | sha256sum | cut -c1-64)
    echo $(curl -sSL --compressed $0/moved) $(env -i curl -sS $0/stream) $echoed
"""


def records_and_verifies(box, web, file, *arguments):
    output = box.json("run", file, "--id", "r", "--policy", "web.toml", "--", *arguments)["output"]
    sent = len(web.visits)
    box.ctl("verify", file, "r")
    assert len(web.visits) == sent
    return output


def shell(box, script):
    """Write a program that runs a shell script, in which `$0` is the program's argument."""
    call = f"subprocess.call(['sh', '-ec', {script!r}, sys.argv[1]], cwd='/tmp')"
    return box.write("script.py", f"import subprocess, sys\nsys.exit({call})")


def test_urllib_requests_httpx_and_aiohttp(box, web):
    assert records_and_verifies(box, web, box.write("clients.py", PYTHON_CLIENTS), web.url) == PRINTED * 4
    assert [visit.body for visit in web.visits if visit.method == "POST"] == [BINARY] * 4
    assert not box.json("show", "r")["warnings"]


@pytest.mark.slow
@pytest.mark.needs("node")
def test_fetch_in_node(box, web):
    assert records_and_verifies(box, web, box.write("client.mjs", NODE), web.url) == PRINTED


@pytest.mark.slow
@pytest.mark.needs("go")
def test_go(box, web):
    assert records_and_verifies(box, web, box.write("client.go", GO), web.url) == PRINTED


@pytest.mark.slow
def test_curl(box, web):
    toolchains.require("curl")
    assert records_and_verifies(box, web, shell(box, CURL), web.url) == PRINTED


@pytest.mark.slow
def test_git_clones_and_pushes(box, web, tmp_path):
    git = functools.partial(subprocess.run, check=True, capture_output=True, cwd=tmp_path)
    commit = "git -c user.name=a -c user.email=a@b commit -qm"
    git(f"git init -qb main origin && cd origin && echo hello >a && git add a && {commit} first", shell=True)

    def backend(page):
        path, _, query = page.path.partition("?")
        env = {
            "GIT_PROJECT_ROOT": str(tmp_path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "a",
            "REQUEST_METHOD": page.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": page.headers.get("content-type", ""),
            "GIT_PROTOCOL": page.headers.get("git-protocol", ""),
        }
        head, _, body = git(["git", "http-backend"], input=page.body, env=box.env | env).stdout.partition(b"\r\n\r\n")
        page.reply(body, **dict(line.split(": ", 1) for line in head.decode().split("\r\n")))

    web.pages |= {f"/origin/{name}": backend for name in ("info/refs", "git-upload-pack", "git-receive-pack")}
    script = shell(box, "git clone -q $0/origin copy; cat copy/a; git -C copy push -q origin main:other")
    assert records_and_verifies(box, web, script, web.url) == "hello\n"
    assert b"other" in git(["git", "-C", "origin", "branch"]).stdout


@pytest.mark.slow
def test_pip_installs(box, web, tmp_path):
    wheel = tmp_path / "tiny-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "print('tiny')")
        archive.writestr("tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n")
        archive.writestr("tiny-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tiny-1.0.dist-info/RECORD", "")
    link = f'<a href="/{wheel.name}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}">{wheel.name}</a>'
    web.pages["/simple/tiny/"] = lambda page: page.reply(link.encode(), content_type="text/html")
    web.pages[f"/{wheel.name}"] = lambda page: page.reply(wheel.read_bytes())
    install = "python -m pip install -q --disable-pip-version-check --index-url $0/simple --target lib tiny"
    assert records_and_verifies(box, web, shell(box, f"{install}; python lib/tiny.py"), web.url) == "tiny\n"


@pytest.mark.slow
def test_responses_keep_their_form_and_urls_their_spelling(box, web):
    def slow(page):
        page.send_response(200)
        page.send_header("content-length", "3")
        page.end_headers()
        for piece in (b"a", b"b"):
            page.wfile.write(piece)
            time.sleep(1.2 if piece == b"a" else 0)
        page.wfile.write(b"c" if has_started.wait(30) else b"!")

    def head(page):
        page.send_response(200)
        page.send_header("content-length", "1234")
        page.end_headers()

    archive, has_started = gzip.compress(b"archive"), threading.Event()
    web.pages |= {
        "/slow": slow,
        "/started": lambda page: page.reply(status=has_started.set() or 204),
        "/head": head,
        "/a.tar.gz": lambda page: page.reply(archive, content_encoding="gzip"),
    }
    program = """
        import ssl, sys, urllib.request
        import certifi
        def send(path, method="GET"):
            request = urllib.request.Request(sys.argv[1] + path, method=method)
            return urllib.request.urlopen(request, context=ssl.create_default_context(cafile=certifi.where()))
        slow = send("/slow")
        print(slow.read(1), send("/started").status, slow.read())
        print(send("/head", "HEAD").headers["content-length"], send("/a.tar.gz").read().hex())
        send("/@scope%2fname?signed=a%2Fb%7E")
    """
    output = records_and_verifies(box, web, box.write("forms.py", program), web.url)
    assert output == f"b'a' 204 b'bc'\n1234 {archive.hex()}\n"
    assert web.visits[-1].path == "/@scope%2fname?signed=a%2Fb%7E" and "accept" not in web.visits[-1].headers
