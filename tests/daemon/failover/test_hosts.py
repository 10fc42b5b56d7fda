"""Nothing that a run needs is only on one host, and what a host has launched does not outlive its turn."""

import json
import os
import shutil
import signal
import site as site_packages
import subprocess
import venv
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from standardwebhooks import Webhook

from chidorid.launching import processes
from support import api, toolchains
from support.box import is_alive, kill, until
from support.collector import Collector
from support.live_files import files_with

pytestmark = pytest.mark.postgres

TOKEN, PROVIDER_KEY = "tok-5f2b8c1d9e7a4036b1", "sk-7d41c09be35a48f2a6c0d9"

AGENT = """
    import os, pathlib, time
    from chidori_client import chidori, run

    @chidori.tool
    def charge():
        print("charging", flush=True)
        time.sleep(600)

    @chidori.tool
    def refund():
        return "refunded"

    async def main(given):
        do = given["do"]
        if do == "files":
            print("the token is", os.environ["API_TOKEN"], pathlib.Path("leak.txt").read_text()[::-1])
            pathlib.Path("draft.txt").write_text("written before")
            refunded = await refund()
            texts = [pathlib.Path(name).read_text() for name in ("given.txt", "draft.txt")]
            return [refunded, *texts, len(os.environ["API_TOKEN"]), await chidori.call_agent("child.py")]
        if do == "unstored":
            return await chidori.call_agent(f"{do}.py")
        if do == "charge":
            await charge()
        if do == "sleep":
            await chidori.sleep(8)
        return do

    run(main)
"""
NEEDY = """
    from chidori_client import chidori, run

    async def main():
        try:
            import installed_nowhere
        except ImportError:
            pass
        await chidori.input("Go on?")
        import only_here
        return only_here.WORD

    run(main)
"""
WORKER = """
    import asyncio
    from chidori_client import Client, chidori

    async def work(given):
        return await chidori.input("Go on?") if given else "worked"

    async def serve():
        async with Client() as client:
            await client.serve({"work": work})

    asyncio.run(serve())
"""
GO = """
    package main

    import (
        "context"

        "chidori.invalid/chidori"
    )

    func main() {
        chidori.Main(func(ctx context.Context, _ struct{}) (string, error) {
            return chidori.Input(ctx, chidori.Question{Prompt: "Go on?"})
        })
    }
"""


def environment_with_a_package(folder):
    """Make a virtual environment that has the tests' own packages, and one more."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text(f"import site; site.addsitedir({site_packages.getsitepackages()[0]!r})\n")
    (packages / "only_here.py").write_text("WORD = 'found'\n")


def stored_output(cluster):
    rows = cluster.sql("SELECT value FROM chidori.rows WHERE table_name = 'output' AND value IS NOT NULL ORDER BY key")
    return b"".join(value[4:] for (value,) in rows)


def processes_of(box, run_id):
    pid = box.agent_pid(run_id)
    return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]


@pytest.fixture
def collector():
    collector = Collector()
    yield collector
    collector.close()


@pytest.mark.needs("node", "go")
@pytest.mark.timeout(400)
def test_a_standby_goes_on_with_everything_that_a_lost_host_had(cluster, site, collector, tmp_path):
    lost, scripts = tmp_path / "host0", tmp_path / "host0/scripts"
    config = f"""
        queues.one.concurrency = 1
        runs.park_after_s = 0
        runs.stored_output_kb = 32
        runs.env = ["API_TOKEN", "HOST_NAME"]
        paths."{scripts}" = "{tmp_path / "moved"}"
        [[notify]]
        url = "{site.url}/hook"
        on = ["approval"]
    """
    env = (
        toolchains.environment("node", "go")
        | collector.env()
        | {"OTEL_METRICS_EXPORTER": "none", "OPENAI_API_KEY": PROVIDER_KEY}
    )
    site.pages["/hook"], collector.is_up = (lambda page: page.reply(status=503)), False
    cluster.lease_s = 6
    old = cluster.add(config, env=env)

    # A standby that would sign with another secret, or would give a provider's key to runs, does not start.
    new = cluster.add(config, env=env | {"API_TOKEN": TOKEN, "HOST_NAME": "new", "UNLISTED": "x"}, start=False)
    until(lambda: cluster.sql("SELECT 1 FROM chidori.rows WHERE key = 'webhook fingerprints'"))
    assert "copy webhook.secret" in new.finish(new.spawn("chidorid"), 1).stderr
    webhook_secret = shutil.copy(old.home / "webhook.secret", new.home)
    new.configure(config.replace("HOST_NAME", "OPENAI_API_KEY"))
    assert "OPENAI_API_KEY is one of the daemon's own secrets" in new.finish(new.spawn("chidorid"), 1).stderr
    new.configure(config)

    environment_with_a_package(lost / "venv")
    old.env |= {"VIRTUAL_ENV": str(lost / "venv"), "API_TOKEN": TOKEN, "HOST_NAME": "old", "UNLISTED": "y"}
    for name, text in {
        "agent.py": AGENT,
        "child.py": "print('from the child', end='')",
        "needy.py": NEEDY,
        "given.txt": "given at the start",
        "leak.txt": PROVIDER_KEY[::-1],
        "job.sh": 'cat given.txt; if [ "$HOST_NAME" = old ]; then echo waiting >&2; sleep 600; fi',
        "../scripts/agent.ts": 'import { chidori, run } from "chidori-client";\nrun(() => chidori.input("Go on?"));',
        "../go/agent.go": GO,
        "../plain/main.go": 'package main\nimport "lib"\nfunc main() { lib.Greet() }',
        "../plain/go.mod": f"module plain\ngo 1.26\nrequire lib v0.0.0\nreplace lib => {lost}/lib\n",
        "../data/.gitignore": "model/\n__pycache__/\n",
        "../data/model/weights": "",
        "../data/__pycache__/a.pyc": "",
    }.items():
        old.write(name, text)
    (scripts / "node_modules").mkdir()
    (scripts / "node_modules/chidori-client").symlink_to(toolchains.ROOT / "clients/typescript")
    sdk, name = toolchains.ROOT / "clients/go", "chidori.invalid/chidori"
    module = (sdk / "go.mod").read_text().replace(name, "agent") + f"require {name} v0.0.0\nreplace {name} => {sdk}\n"
    old.write("../go/go.mod", module)
    shutil.copy(sdk / "go.sum", lost / "go")
    subprocess.run(["git", "init", "-q", lost / "data"], check=True)

    def start(run_id, *args):
        old.ctl("run", *args, "--id", run_id, "--detach")

    old.spawn("python", old.write("worker.py", WORKER))
    start("served", "--agent", "work", "--input", '{"ask": true}')
    start("files", "agent.py", "-i", "do=files", "--workspace", ".", "--env", "API_TOKEN")
    start("charge", "agent.py", "-i", "do=charge", "--queue", "one", "--trusted")
    until(lambda: b"charging" in stored_output(cluster))
    start("queued", "agent.py", "-i", "do=queued", "--queue", "one")
    start("unlisted", "agent.py", "-i", "do=unlisted", "--queue", "one", "--env", "UNLISTED")
    start("ignored", "agent.py", "-i", "do=ignored", "--queue", "one", "--workspace", "../data")
    start("unstored", "agent.py", "-i", "do=unstored", "--queue", "one")
    start("module", "../plain/main.go", "--queue", "one")
    in_venv = {"PATH": f"{lost}/venv/bin:{old.env['PATH']}"}
    printing = ["python", "-c", "import only_here; print(end=only_here.WORD)"]
    old.ctl("exec", "--id", "program", "--queue", "one", "--detach", "--", *printing, env=in_venv)
    start("needy", "needy.py")
    start("ts", "../scripts/agent.ts")
    start("go", "../go/agent.go")
    old.ctl("exec", "--id", "job", "--detach", "--env", "HOST_NAME", "--", "sh", "job.sh")
    old.ctl("exec", "--id", "loud", "--", "sh", "-c", "seq 100000 >&2")
    old.ctl("deploy", "deployed", "agent.py")
    old.ctl("schedule", "add", "rare", "agent.py", "-i", "do=scheduled", "--cron", "0 0 29 2 *")
    for run_id in ("served", "files", "needy", "ts", "go"):
        old.ctl("wait", run_id, code=4)
    until(lambda: b"waiting" in stored_output(cluster) and b"the token is" in stored_output(cluster))
    browser_token = api.browser_token(old, "files")
    cluster.start(new)
    old.ctl("schedule", "add", "often", "--agent", "work", "--cron", "*/2 * * * * *")
    start("sleep", "agent.py", "-i", "do=sleep")
    until(lambda: old.json("show", "sleep")["status"] in ("sleeping", "completed"))

    cluster.lose_host(old)
    scripts.rename(tmp_path / "moved")
    shutil.rmtree(lost)
    refused, collector.is_up = len(site.visits), True
    del site.pages["/hook"]
    until(lambda: cluster.role(new) == "active")
    first_ticks = {run["run_id"] for run in new.lines("ls", "--label", "schedule=often")}
    new.spawn("python", new.write("worker.py", WORKER))

    # The runs go on, with their files and children.
    new.ctl("approve", "files")
    for run_id in ("served", "ts", "go", "needy"):
        new.ctl("answer", run_id, "yes")
    until(lambda: {run["run_id"] for run in new.lines("ls", "--label", "schedule=often")} - first_ticks)
    new.ctl("schedule", "rm", "often")
    outputs = {each: new.json("wait", each)["output"] for each in ("served", "ts", "go", "job", "queued", "sleep")}
    assert list(outputs.values()) == ["yes", "yes", "yes", "given at the start", "queued", "sleep"]
    files = new.json("wait", "files")
    assert files["output"] == ["refunded", "given at the start", "written before", len(TOKEN), "from the child"]
    assert f"this host lacks {lost}/venv/bin/python, so the run has gone on with" in new.ctl("show", "files").stdout
    assert new.json("run", "--agent", "deployed", "-i", "do=deployed")["output"] == "deployed"
    new.ctl("schedule", "run", "rare", "--detach")
    (scheduled,) = new.lines("ls", "--label", "schedule=rare")
    assert new.json("wait", scheduled["run_id"])["output"] == "scheduled"
    assert new.json("wait", "charge", code=4)["waits"][0]["kind"] == "doubt"
    assert new.ctl("logs", "charge").stdout.count("charging") == 1

    # A run that lacks something waits, says so, and goes on once that is cured.
    waiting = ("needy", "unlisted", "ignored", "unstored", "module", "program")
    reasons = {each: new.json("wait", each, code=4)["reason"] for each in waiting}
    assert "with the packages chidori_client, only_here there" in reasons["needy"]
    assert "UNLISTED" in reasons["unlisted"] and "runs.env" in reasons["unlisted"]
    assert "which are not stored: model;" in reasons["ignored"]
    assert "its child unstored.py is not stored" in reasons["unstored"]
    assert "cannot build the agent" in reasons["module"] and f"{lost}/lib" in reasons["module"]
    assert f"lacks the program {lost}/venv/bin/python" in reasons["program"]
    environment_with_a_package(lost / "venv")
    old.write("unstored.py", "print(end='unstored')")
    old.write("../lib/go.mod", "module lib")
    old.write("../lib/lib.go", 'package lib\nimport "os"\nfunc Greet() { os.Stdout.WriteString("built") }')
    outputs = [new.json("resume", each)["output"] for each in waiting]
    assert outputs == ["found", "unlisted", "ignored", "unstored", "built", "found"]

    # What was due is sent, and what others hold stays good.
    notice = until(lambda: site.visits[refused:])[0]
    assert Webhook(Path(webhook_secret).read_text().strip()).verify(notice.body, notice.headers)["data"]["run_id"]
    until(lambda: b"job" in collector.received and b"loud" in collector.received)
    with api.client(new, browser_token) as browser, browser.stream("GET", "/v1/runs/files/events") as events:
        assert events.status_code == 200
    with api.client(new, browser_token[:-2] + ("AA" if browser_token[-2:] != "AA" else "BA")) as browser:
        assert browser.get("/v1/runs/files/events").status_code == 401

    # Output has outlasted the host, without secrets and within its bound, and goes with its run.
    assert f"the token is __redacted_API_TOKEN__ {'*' * len(PROVIDER_KEY)}\n" in new.ctl("logs", "files").stdout
    loud = new.ctl("logs", "loud").stdout
    assert "is not stored" in loud.partition("\n")[0] and loud.endswith("99999\n100000\n") and len(loud) < 50_000
    everything = b"".join(value for (value,) in cluster.sql("SELECT value FROM chidori.rows WHERE value IS NOT NULL"))
    assert TOKEN.encode() not in everything and PROVIDER_KEY.encode() not in everything
    new.ctl("delete", "loud", "--no-compact")
    assert b"99999" not in stored_output(cluster) and not files_with("99998\n99999", new.home / "cache")


TOOLS = """
    @chidori.tool
    def pay(name):
        effect(f"began {name}")
        print("paying", name)
        gate(name)
        effect(f"ended {name}")

    async def main(given):
        if given["wait_first"]:
            await chidori.step("before", lambda: gate("before"))
        for name in given["names"]:
            await pay(name)
        return "paid"
"""


def start_paying(box, *names, run_id, wait_first=False):
    given = json.dumps({"names": names, "wait_first": wait_first})
    box.ctl("run", "agent.py", "--id", run_id, "--input", given, "--trusted", "--detach")


def test_a_frozen_daemons_agents_are_ended_and_it_keeps_nothing_of_their_runs(cluster):
    config = "runs = { lease_ttl_s = 3600, drain_s = 3600 }"
    old = cluster.add(config)
    old.agent(TOOLS)
    start_paying(old, "a", run_id="inside")
    start_paying(old, "b", run_id="before", wait_first=True)
    old.reach("a")
    old.reach("before")
    until(lambda: b"paying a" in stored_output(cluster))
    agents = [*processes_of(old, "inside"), *processes_of(old, "before")]

    os.kill(cluster.pid(old), signal.SIGSTOP)
    cluster.lease_s = 8  # The new daemon must keep its lease while the old one stands by.
    new = cluster.add(config)
    old.open("before")
    old.open("b")
    until(lambda: cluster.role(new) == "active" and not any(map(is_alive, agents)))
    assert new.json("wait", "before")["output"] == "paid"
    assert new.json("wait", "inside", code=4)["waits"][0]["kind"] == "doubt"

    os.kill(cluster.pid(old), signal.SIGCONT)
    until(lambda: cluster.role(old) == "standby")
    until(lambda: not any(os.listdir(old.home / name) for name in ("cache", "sources", "copies")))
    assert old.effects() == ["began a", "began b", "ended b"]

    # The planned way back. The daemon serves on while a tool is in flight, and stops its agent before the next one.
    new.agent(TOOLS)
    start_paying(new, "c", "d", run_id="slow")
    new.reach("c")
    os.kill(cluster.pid(new), signal.SIGTERM)
    until(lambda: '"stopping"' in new.log())
    new.ctl("resolve", "inside", "--result", "null")
    assert new.json("wait", "inside")["output"] == "paid"
    new.open("d")
    new.open("c")
    until(lambda: cluster.role(old) == "active")
    assert old.json("wait", "slow")["output"] == "paid"
    assert new.effects() == ["began c", "ended c", "began d", "ended d"]
    assert "paying a" in old.ctl("logs", "inside").stdout and "paying b" in old.ctl("logs", "before").stdout


def test_a_killed_daemon_takes_its_agents_back_and_otherwise_they_are_ended(cluster):
    cluster.lease_s = 3600
    box = cluster.add()
    box.without_sandbox()  # A sandbox ends its agent by itself if the daemon's folder is deleted.
    box.agent(TOOLS)
    start_paying(box, "a", "b", run_id="r")
    box.reach("a")
    agent = box.agent_pid()
    kill(cluster.pid(box))
    cluster.start(box)
    box.open("a")
    box.reach("b")
    assert box.agent_pid() == agent

    kill(cluster.pid(box))
    shutil.rmtree(box.home)
    until(lambda: not is_alive(agent))
    assert box.effects() == ["began a", "ended a", "began b"]


def test_a_pid_of_another_machine_is_not_taken_for_a_process_of_this_one(box):
    process = box.spawn("python", "-c", "input()", stdin=subprocess.PIPE, start_new_session=True)
    owner = processes.owner_of(process.pid)
    processes.kill(replace(owner, machine="a clone with the same name"))
    process.communicate("\n")
    assert process.returncode == 0
