"""Measures what a workspace costs: starting a run on a large repository, and running commands in it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from systems import own_daemon
from targets import Targets

# The agent measures from inside, with a clock that the daemon does not record.
AGENT = """
import statistics, time
from chidori_client import chidori, run

def edit():
    with open("package0/module0/file0.py", "a") as file:
        print("# edit", file=file)

async def median_ms(call):
    times = []
    for _ in range(30):
        started = time.monotonic()
        await call()
        times.append(time.monotonic() - started)
    return 1000 * statistics.median(times)

async def main(input):
    figures = {"start_s": time.monotonic() - input["started"]}
    if input["measure"]:
        idle_step_ms = await median_ms(lambda: chidori.step("nothing", int))
        figures["step_edit_ms"] = await median_ms(lambda: chidori.step("edit", edit)) - idle_step_ms
        started = time.monotonic()
        await chidori.exec("true")
        figures["first_command_s"] = time.monotonic() - started
        figures["true_ms"] = true_ms = await median_ms(lambda: chidori.exec("true"))
        figures["edit_ms"] = await median_ms(lambda: chidori.exec("echo >> package0/module0/file0.py")) - true_ms
        figures["mkdir_ms"] = await median_ms(lambda: chidori.exec("mkdir new && rmdir new")) - true_ms
    return figures

run(main)
"""


def fill(folder: Path, count: int) -> None:
    for number in range(count):
        path = folder / f"package{number // 1000}" / f"module{number // 20}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(os.urandom(250).hex() + "\n" + "value = 1\n" * 150)


def run(folder: str, *, measure: bool) -> dict[str, float]:
    input = json.dumps({"started": time.monotonic(), "measure": measure})
    argv = [sys.executable, "-m", "chidorictl", "run", "agent.py", "--workspace", ".", "--input", input, "--json"]
    figures: dict[str, float] = json.loads(subprocess.check_output(argv, cwd=folder))["output"]
    return figures


def measure(count: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, own_daemon():
        fill(Path(folder), count - 1)
        Path(folder, "agent.py").write_text(AGENT)
        store = Path(os.environ["CHIDORI_HOME"], "store", "data.mdb")
        figures = run(folder, measure=True)
        before = store.stat().st_size
        figures["second_start_s"] = run(folder, measure=False)["start_s"]
        figures["second_run_mb"] = (store.stat().st_size - before) / 1e6
    print(f"{count:,} files:", ", ".join(f"{name} = {figure:.2f}" for name, figure in figures.items()))
    return figures


if __name__ == "__main__":
    small, large = measure(10_000), measure(100_000)
    targets = Targets()
    targets.at_most(3, "s until a run on 10,000 files has started", small["start_s"])
    targets.at_most(1, "MB stored for a second run on the same files", small["second_run_mb"])
    targets.at_most(60, 'ms for exec("true")', small["true_ms"])
    for call, name in (("command", "edit_ms"), ("step", "step_edit_ms")):
        targets.at_most(50, f"ms added by a {call} that changes one of 10,000 files", small[name])
        targets.at_most(3, f"times as much for that {call} at 100,000 files", large[name] / max(small[name], 1))
    targets.exit()
