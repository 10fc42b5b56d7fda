"""`make demo`: run the review agent on this project's licence, kill it partway, finish it, then show a branch."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
CHIDORICTL = Path(sys.executable).with_name("chidorictl")
KILL_AFTER_SECTIONS = 4


def say(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


def show(*args: str, expect: int = 0, folder: Path = ROOT) -> None:
    """Print and run a chidorictl command. The demo stops unless the command exits with the code `expect`."""
    print(f"$ chidorictl {shlex.join(args)}", flush=True)
    code = subprocess.run([CHIDORICTL, *args], cwd=folder, stdin=subprocess.DEVNULL, check=False).returncode
    if code != expect:
        sys.exit(f"the demo stops here: chidorictl exited with {code}")


def query(*args: str) -> list[dict]:
    """Run a chidorictl command without showing it, and return its JSON lines."""
    lines = subprocess.run([CHIDORICTL, *args, "--json"], capture_output=True, text=True, check=True).stdout
    return [json.loads(line) for line in lines.split("\n") if line]


def prompts() -> list[dict]:
    return [record for record in query("trace", "demo") if record["function"] == "prompt"]


def agent_partway() -> int | None:
    """Wait until a few sections are reviewed, and return the agent's pid. Return None if the run stops earlier."""
    pid, answered = None, 0
    with subprocess.Popen([CHIDORICTL, "trace", "demo", "--follow", "--json"], stdout=subprocess.PIPE) as trace:
        for record in map(json.loads, trace.stdout or ()):
            pid = pid or query("show", "demo")[0]["pid"]
            answered += (record["function"], record["state"]) == ("prompt", "completed")
            if answered == KILL_AFTER_SECTIONS:
                trace.kill()
                return pid
    return None


def crash_demo(model: str) -> None:
    if model == "echo":
        print("Using the built-in model `echo`, which only repeats its prompt and needs no key.")
        print("For a real review, set CHIDORI_MODEL and its provider's key (see docs/models.md).")

    say("1. Start an agent that reviews the Apache licence, one model call for each section.")
    (daemon,) = query("daemon", "start")
    inputs = ("-i", "path=LICENSE", "-i", "pace=0.7")
    show("run", "examples/review/agent.py", "--id", "demo", "--model", model, *inputs, "--detach")
    if not (pid := agent_partway()):  # There is nothing to kill. This shows why, and stops the demo.
        show("wait", "demo")
        return

    say(f"2. Partway through, kill -9 the daemon (pid {daemon['pid']}) and the agent (pid {pid}).")
    os.kill(daemon["pid"], signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)

    say("3. The next command starts the daemon again. The run replays what it recorded and goes on live.")
    show("wait", "demo", expect=4)  # Exit code 4 means that the run is paused.
    (resumed,) = query("show", "demo")

    say("4. It has a question for a person, and holds no process while it waits. Answer it.")
    show("answer", "demo", "yes")
    show("wait", "demo")

    say("5. The review that it saved.")
    show("files", "demo", "review.md")

    requests = sum(1 + len(record.get("earlier_attempts", ())) for record in prompts())
    say(
        f"After the kill, {resumed['replayed_calls']} calls were replayed and {resumed['live_calls']} ran live. "
        f"{len(prompts())} sections took {requests} model requests."
    )


def branch_demo(model: str) -> None:
    say("6. Another agent does its research once, and branches into two strategies from there.")
    folder = ROOT / "examples/branching"
    show("run", "agent.py", "--id", "notes", "--model", model, folder=folder)
    show("branch-resume", "notes", "tailored", "--value", "users", folder=folder)
    show("branches", "notes")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="chidori-demo-") as folder:
        # The demo has a daemon of its own, so that it neither touches nor kills yours.
        os.environ["CHIDORI_HOME"] = f"{folder}/home"
        for name in ("CHIDORI_ADDR", "CHIDORI_TOKEN", "VIRTUAL_ENV"):
            os.environ.pop(name, None)
        try:
            model = os.environ.get("CHIDORI_MODEL") or "echo"
            crash_demo(model)
            branch_demo(model)
        finally:
            subprocess.run([CHIDORICTL, "daemon", "stop"], stdout=subprocess.DEVNULL, check=False)


if __name__ == "__main__":
    main()
