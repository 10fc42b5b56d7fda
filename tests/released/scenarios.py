"""The work whose data a release keeps. Each function leaves one store, and returns the commands that show it."""

import json
from contextlib import closing

from support.box import until
from support.site import Site


def record_runs(box):
    """Runs with most kinds of entry, and an attached one that waits."""
    box.without_sandbox()  # These runs must go on in later tests, on machines with any sandbox or none.
    box.ctl("run", "agent.py", "--id", "done", "--model", "echo", code=4)
    finish_the_agent(box, "done")
    box.ctl("fork", "done", "--at", "3", "--id", "forked", "--result", '"given"', code=4)
    box.ctl("cancel", "forked")
    box.ctl("run", "child.py", "--id", "failed", code=1)
    attached = box.spawn("python", "attached.py", "waiting")
    until(lambda: any(run["run_id"] == "waiting" and run["status"] == "paused" for run in box.lines("ls")))
    attached.kill()
    until(lambda: not box.json("show", "waiting")["pid"])
    return [
        *(["show", run] for run in ("done", "failed", "forked", "waiting", "done-op8-branch-1")),
        *(["trace", run] for run in ("done", "failed", "forked", "waiting")),
        *([command, "done"] for command in ("files", "branches", "history")),
        ["ls"],
    ]


def finish_the_agent(box, run_id):
    """Take a run of agent.py from its approval to its end, and return its output."""
    box.ctl("approve", run_id)
    box.ctl("signal", run_id, "news", '"late"')
    until(lambda: [wait["kind"] for wait in box.json("show", run_id)["waits"]] == ["input"])
    box.ctl("answer", run_id, "yes")
    return box.json("wait", run_id)["output"]


def record_parked(box):
    """Launched runs that are parked in the sandbox: an agent at an approval, and a script at its limit of calls."""
    box.ctl("run", "agent.py", "--id", "agent", "--model", "echo", code=4)
    box.ctl("run", "script.py", "--id", "script", "--max-calls", "1", code=4)
    until(lambda: box.json("show", "agent-op40001-actor")["status"] == "completed")
    _wait_until_parked(box, "agent", "script")
    return [["trace", "agent"], ["trace", "script"]]


def record_service(box):
    """What a service stores beside its runs, and runs with files, commands and recorded web."""
    box = box.with_project(box.project / "shop")
    box.configure("queues.support = { concurrency = 2, per_key = 1 }\nruns.warm_s = 0")
    with closing(Site()) as site:
        box.env["CHIDORI_POLICY"] = str(box.write("../policy.toml", site.rule))
        queue = ("--queue", "support", "--key", "7", "--label", "customer=7")
        box.ctl("run", "coder.py", "--id", "coder", "--workspace", ".", "-i", f"site={site.url}", *queue, code=4)
        box.ctl("exec", "--id", "program", "--", "sh", "program.sh", site.url)
    del box.env["CHIDORI_POLICY"]
    box.ctl("run", "chat.py", "--id", "chat", code=4)
    for word in ("one", "two"):
        box.ctl("ask", "chat", "say", json.dumps(word), "--key", word)
    box.ctl("deploy", "greeter", "greeter.py")
    box.ctl("schedule", "add", "nightly", "greeter.py", "--cron", "0 3 * * *", "--tz", "Europe/Paris")
    box.ctl("schedule", "pause", "nightly")
    box.ctl("run", "greeter.py", "--id", "greeting", "--label", "suite=greetings")
    box.write("changed.py", (box.project / "greeter.py").read_text().replace("Hello", "Good day"))
    box.ctl("backtest", "changed.py", "--label", "suite=greetings")
    _wait_until_parked(box, "coder", "chat")
    return [
        *([command, run] for command in ("show", "trace") for run in ("coder", "program", "chat")),
        *([command, run] for command in ("files", "changes") for run in ("coder", "program")),
        ["ls", "--label", "customer=7"],
        ["schedule", "ls"],
        ["backtests"],
        ["backtests", box.json("backtests")["id"]],
    ]


def _wait_until_parked(box, *run_ids):
    until(lambda: all((run := box.json("show", each))["waits"] and not run["pid"] for each in run_ids))
