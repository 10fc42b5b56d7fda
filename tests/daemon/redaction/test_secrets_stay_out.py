"""What an agent sends and receives is exact, and what is stored or shown holds no secret."""

import base64
import gzip
import json
import re
import shutil

import httpx2
import pytest

from chidori_client import Diverged, chidori
from chidori_journal.storage.lmdb.store import LmdbStore
from support.box import kill, until
from support.provider import chunk, streams

GITHUB_TOKEN = "ghp_" + "q7Lm2Xw9Zr4Tb8Kd1Vh6Np3Sc5Yf0Ge2Ja7U"


@pytest.fixture
def policy(site, tmp_path):
    (tmp_path / "policy.toml").write_text('profile = "trusted"\n' + site.rule)
    return tmp_path / "policy.toml"


def everything_kept(box):
    """Stop the daemon, and return all that its store and its other files hold."""
    box.ctl("daemon", "stop")
    store, kept = LmdbStore(box.home / "store"), []
    try:
        for number in store.run_numbers(before=2**32, limit=None):
            state = store.run_by_number(number)
            kept += [repr(state), *(store.blob(blob) for blob in (state.inputs.input, state.progress.output) if blob)]
            kept += [(entry, store.value(number, at)) for at, entry in enumerate(store.entries(number), 1)]
    finally:
        store.close()
    files = [*box.home.glob("output/*"), *box.home.glob("store/*.mdb"), box.home / "daemon.log"]
    return repr([*kept, *(path.read_bytes() for path in files if path.stat().st_size < 2**24)])


def fixture_text(box, run_id="r"):
    return "".join(path.read_text() for path in (box.project / "runs" / run_id).iterdir())


def page_text(box, run_id="r"):
    """Return a report with its compressed data unpacked."""
    page = (box.project / f"{run_id}.html").read_text()
    packed = re.findall(r"H4sI[A-Za-z0-9+/=]+", page)
    return page + "".join(gzip.decompress(base64.b64decode(each)).decode() for each in packed)


def test_a_variables_value_is_exact_everywhere_and_kept_nowhere_and_a_fixture_verifies_without_it(box, site, policy):
    token, dsn = "planted+env/1", "postgres://u:planted-dsn-1@db/x"
    secrets = {"API_TOKEN": token, "DATABASE_URL": dsn}
    site.pages["/echo"] = lambda page: page.reply(b"\xff" + page.body)
    box.write("files/config.ini", f"token = {token}\nnote = __redacted_API_TOKEN__\n")
    box.agent("async def main(input):\n    return [input == os.environ['API_TOKEN'], input]", "child.py")
    box.agent(f"""
        import sys, urllib.parse

        @chidori.tool
        def search(api_key: str) -> str:
            return api_key

        def connect():
            raise ConnectionError(f"cannot reach {{os.environ['DATABASE_URL']}}")

        async def main(input):
            token = os.environ["API_TOKEN"]
            print("out", token)
            print("err", urllib.parse.urlsplit(os.environ["DATABASE_URL"]).password, file=sys.stderr)
            seen = [input["token"], sys.argv[1], await chidori.step("env", os.environ.get, "API_TOKEN")]
            seen.append(await search(token))
            echoed = await chidori.http("POST", "{site.url}/echo", body=token, params={{"appid": token}})
            seen.append(echoed.content[1:].decode())
            await chidori.workspace.write("key.txt", token)
            await chidori.memory.set("key", token)
            seen += [await chidori.workspace.read("key.txt"), await chidori.memory.get("key")]
            is_exact, returned = await chidori.call_agent("child.py", token)
            try:
                await chidori.step("connect", connect)
            except ConnectionError as error:
                is_exact &= str(error) == f"cannot reach {{os.environ['DATABASE_URL']}}"
            config = await chidori.workspace.read("config.ini")
            is_exact &= config.split() == ["token", "=", token, "note", "=", "__redacted_API_TOKEN__"]
            return [is_exact, {{*seen, returned}} == {{token}}, token]
    """)
    flags = ("--policy", policy, "--env", "API_TOKEN", "--env", "DATABASE_URL", "--workspace", "files")
    run = box.json("run", "agent.py", "--id", "r", *flags, "-i", f"token={token}", "--", token, env=secrets)
    assert run["output"] == [True, True, "__redacted_API_TOKEN__"]
    assert [(each.path, each.body) for each in site.visits] == [("/echo?appid=planted%2Benv/1", token.encode())]
    logs = box.ctl("logs", "r")
    assert "out __redacted_API_TOKEN__" in logs.stdout + logs.stderr

    assert box.json("export", "r", "--fixture", "runs")["replaced"] == []
    box.ctl("report", "r")
    box.ctl("verify", "agent.py", "r", "--runs-dir", "runs")
    box.ctl("verify", "agent.py", "r", "--runs-dir", "runs", "--env", "API_TOKEN", env={"API_TOKEN": "rotated&2"})
    assert "__redacted_DATABASE_URL__" in page_text(box)
    assert "planted" not in fixture_text(box) + page_text(box) + everything_kept(box)


def test_an_agent_that_outlives_the_daemon_keeps_its_secret_out_of_the_store_and_a_parked_one_waits_for_it(box):
    box.agent("""
        async def main():
            first = await chidori.step("env", os.environ.get, "API_TOKEN")
            await chidori.step("gate", gate, "crash")
            print(await chidori.step("again", os.environ.get, "API_TOKEN"))
            await chidori.input("Go on?")
            return first == os.environ["API_TOKEN"]
    """)
    box.ctl("daemon", "start")
    box.ctl("run", "agent.py", "--id", "r", "--detach", "--env", "API_TOKEN", env={"API_TOKEN": "planted-1"})
    box.reach("crash")
    pid = box.agent_pid()
    kill(box.daemon.pid)
    box.ctl("daemon", "start")
    assert box.agent_pid() == pid
    box.open("crash")
    until(lambda: box.json("show", "r")["status"] == "paused" and not box.json("show", "r")["pid"])
    assert "planted" not in everything_kept(box)

    box.ctl("answer", "r", "yes")
    until(lambda: "API_TOKEN" in box.ctl("show", "r").stdout)
    assert box.json("resume", "r", env={"API_TOKEN": "planted-rotated-2"})["output"] is True


def test_a_secret_that_a_model_streams_in_pieces_is_not_stored(box, provider):
    box.env |= provider.env | {"API_TOKEN": "planted-1"}
    reply = streams(*(chunk(content=text) for text in ("it is pla", "nte", "d-1", ".")), chunk("stop"), "[DONE]")
    provider.will(reply, reply)
    box.agent("""
        import openai

        async def main():
            token = os.environ["API_TOKEN"]
            own = [delta.text async for delta in chidori.stream(f"Say {token}", model="openai:m")]
            messages = [{"role": "user", "content": token}]
            events = await openai.AsyncOpenAI().chat.completions.create(model="m", messages=messages, stream=True)
            theirs = [event.choices[0].delta.content or "" async for event in events if event.choices]
            return "".join(own) == "".join(theirs) == f"it is {token}."
    """)
    assert box.json("run", "agent.py", "--id", "r", "--env", "API_TOKEN")["output"] is True
    assert [each.body["messages"][0]["content"] for each in provider.requests] == ["Say planted-1", "planted-1"]
    box.ctl("verify", "agent.py", "r", env={"API_TOKEN": ""})
    assert "it is pla" not in everything_kept(box)


def test_a_secret_of_the_daemons_stays_blanked_unless_the_agent_has_it_too(box, site, policy, provider):
    box.env |= provider.env | {"HELD": "planted-held"}
    box.configure("""
        secrets.api = { env = "HELD", hosts = ["127.0.0.1"] }
        secrets.other = { value = "planted-x", hosts = ["a.test"] }
    """)
    site.pages["/"] = lambda page: page.reply(f"{page.headers} __redacted_HELD__".encode())
    box.agent(f"""
        async def main():
            token = await chidori.step("token", os.environ.get, "OPENAI_API_KEY")
            print(token)
            login = "Basic " + __import__("base64").b64encode(f"me:{{chidori.secret('api')}}".encode()).decode()
            headers = {{"X-Held": chidori.secret("api"), "Authorization": login}}
            effect((await chidori.http("GET", "{site.url}", headers=headers)).text)
            try:
                await chidori.http("GET", "{site.url}?k=" + chidori.secret("other"))
            except Denied as error:
                return [str(error), token]
    """)
    denied, token = box.json("run", "agent.py", "--id", "r", "--policy", policy)["output"]
    assert [each.headers["x-held"] for each in site.visits] == ["planted-held"] and "only to a.test" in denied
    assert {"x-held: [redacted]", "authorization: Basic [redacted]", " __redacted_HELD__"} <= set(box.effects())
    logs = box.ctl("logs", "r")
    assert token == "__redacted_CHIDORI_RUN_TOKEN__" and f"r:{'*' * 48}" in logs.stdout + logs.stderr

    box.agent("""
        async def main():
            key = await chidori.step("key", os.environ.get, "OPENAI_API_KEY")
            await chidori.memory.set("key", key)
            return key == os.environ["OPENAI_API_KEY"]
    """)
    assert "true" in box.finish(box.spawn("python", "agent.py")).stdout.lower()
    box.agent("async def main():\n    return await chidori.memory.get('key')")
    assert re.search(r"holds the secret \w+_API_KEY", box.json("run", "agent.py", code=1)["error"])
    kept = everything_kept(box)
    assert "planted" not in kept and provider.KEY not in kept


def test_ordinary_values_are_not_garbled_and_a_changed_request_diverges(box, site, policy):
    body = '{"db": "postgres", "total": 1000005, "coin": "ethereum"}'
    site.pages["/price"] = lambda page: page.reply(body.encode())
    box.env |= {"DB_PASSWORD": "postgres", "TOKEN_LIMIT": "100000"}
    box.agent(f"""
        async def main():
            return (await chidori.http("GET", "{site.url}/price", params={{"token": "ethereum"}})).text
    """)
    flags = ("--policy", policy, "--env", "DB_PASSWORD", "--env", "TOKEN_LIMIT")
    assert box.json("run", "agent.py", "--id", "r", *flags)["output"] == body
    box.edit("agent.py", "ethereum", "dogecoin")
    assert "dogecoin" in box.ctl("replay", "agent.py", "r", code=3).stderr


def test_a_requests_own_credentials_are_not_stored_and_any_other_header_is_shown_and_matched(attached, site, policy):
    site.pages["/"] = lambda page: page.reply(page.headers["authorization"].encode(), set_cookie="sid=from-site-1")

    def agent(key, amount="900"):
        async def main():
            async with httpx2.AsyncClient(transport=chidori.http_transport()) as client:
                headers = {"Authorization": f"Bearer {key}", "X-Token-Amount": amount}
                reply = await client.get(f"{site.url}?token=USDC&key=Invoice2024x&api_key={key}", headers=headers)
                return [reply.text == f"Bearer {key}", reply.cookies["sid"]]

        return main

    assert (
        attached.run(agent("planted-1"), policy=policy) == attached.replay(agent("rotated-2")) == [True, "from-site-1"]
    )
    (record,) = attached.records()
    assert record["args"]["url"].endswith("?token=USDC&key=Invoice2024x&api_key=[redacted]")
    assert record["args"]["headers"]["x-token-amount"] == "900" and "planted" not in str(record)
    with pytest.raises(Diverged, match="x-token-amount"):
        attached.replay(agent("planted-1", amount="901"))


def test_export_and_report_replace_unknown_secrets_and_the_fixture_still_verifies(box, site, policy):
    granted = {"access_token": "planted-access-1", "note": f"see {GITHUB_TOKEN}", "next_page_token": "page-2-of-9"}
    site.pages["/oauth"] = lambda page: page.reply(json.dumps(granted).encode(), set_cookie="sid=planted-cookie-1")
    box.env["SERVICE_KEY"] = "planted-env-1"
    box.agent(f"""
        async def main():
            secrets = {{"client_secret": "planted-source-1", "service": os.environ["SERVICE_KEY"]}}
            granted = (await chidori.http("POST", "{site.url}/oauth", json=secrets)).json()
            page = {{"p": granted["next_page_token"]}}
            await chidori.http("GET", "{site.url}/bot" + granted["access_token"], params=page)
            return [granted["note"], secrets]
    """)
    box.finish(box.spawn("python", "agent.py", "--id", "r", env={"CHIDORI_POLICY": str(policy)}))
    box.ctl(
        "run", "agent.py", "--id", "cli", "--policy", policy, "--env", "SERVICE_KEY", "--", "--api-key", "planted-a1"
    )

    replaced = box.json("export", "r", "--fixture", "runs")["replaced"]
    assert sorted(each["kind"] for each in replaced) == [
        "a variable of your environment",
        "access_token",
        "client_secret",
        "cookie sid",
        "github-pat",
    ]
    assert "api-key, first in the arguments of cli" in box.ctl("export", "cli", "--fixture", "runs").stderr
    assert len(box.json("report", "r")["replaced"]) == len(replaced)
    shown = fixture_text(box) + fixture_text(box, "cli") + page_text(box)
    assert "planted" not in shown and GITHUB_TOKEN not in shown and "page-2-of-9" in shown
    del box.env["SERVICE_KEY"]
    for run_id in ("r", "cli"):
        box.ctl("verify", "agent.py", run_id, "--runs-dir", "runs")

    box.ctl("import", "runs/cli", "--id", "imported")
    box.ctl("fork", "imported", "--at", 2, "--source", "agent.py", "--id", "forked", "--detach")
    until(lambda: "FOUND_SECRET" in box.ctl("show", "forked").stdout)


def test_a_fixture_cannot_set_a_variable_to_anything_but_a_dummy(attached, tmp_path):
    attached.run(lambda: 1)
    attached.box.ctl("export", attached.id, "--fixture", tmp_path, "--verbatim")
    folder = shutil.copytree(tmp_path / attached.id, tmp_path / "edited")
    manifest = json.loads((folder / "manifest.json").read_text())
    (folder / "manifest.json").write_text(json.dumps(manifest | {"secrets": {"BASH_ENV": "$(id)"}}))
    assert "secrets.BASH_ENV" in attached.box.error("import", folder, "--id", f"{attached.id}-2")


def test_a_secret_may_name_a_providers_key(box, site):
    box.env["OPENAI_API_KEY"] = "sk-made-up-for-a-test"
    box.configure('secrets.openai = { env = "OPENAI_API_KEY", hosts = ["127.0.0.1"] }')
    box.write("policy.toml", site.rule)
    box.agent("""
        async def main(input):
            await chidori.http("GET", input["url"], headers={"authorization": "Bearer " + chidori.secret("openai")})
    """)
    box.ctl("run", "agent.py", "-i", f"url={site.url}/", "--policy", "policy.toml")
    assert site.visits[0].headers["authorization"] == "Bearer sk-made-up-for-a-test"


def test_after_a_restart_a_run_gets_the_daemons_variable_only_if_it_is_the_same_or_listed(box):
    box.agent("""
        async def main():
            await chidori.wait_signal("go")
            return os.environ["TARGET"]
    """)
    for value in ("staging", "production"):
        box.ctl("run", "agent.py", "--id", value, "--env", "TARGET", env={"TARGET": value}, code=4)
    box.ctl("daemon", "stop")
    box.ctl("daemon", "start", env={"TARGET": "production"})
    for run_id in ("staging", "production"):
        box.ctl("signal", run_id, "go")
    assert box.json("wait", "production")["output"] == "production"
    assert "its own TARGET is not what the run was given" in box.json("wait", "staging", code=4)["stuck"]["reason"]

    box.configure('runs.env = ["TARGET"]')
    box.ctl("daemon", "reload")
    assert box.json("resume", "staging")["output"] == "production"
