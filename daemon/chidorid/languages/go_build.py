"""A script that compiles a Go agent. It never changes the pinned source: what must differ goes in a Go overlay.

It runs before every start, so that an upgraded SDK or toolchain takes effect. The go command does not rebuild a program
that is up to date.
"""

import fcntl
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import TypedDict

_MISSING_MODULES = re.compile(r"GOPROXY=off|missing go\.sum|updates to go\.mod|no required module|cannot find module")
# These are faults of the host, and not of the source.
HOST_LACKS = re.compile(r".*(?:GOPROXY=off|replacement directory .* does not exist|requires go ?>=).*")


class Plan(TypedDict):
    """What to build, and where. The daemon passes it as JSON, in the script's only argument."""

    pinned: str  # the folder with the daemon's copy of the source
    project: str  # the source's original folder; empty if the daemon cannot read it
    module: str  # the folder of go.mod, relative to either of those
    entry: str  # the agent's file, relative likewise
    shared: list[str]  # the files beside the entry that may belong to its program
    work: str  # a folder for the overlay and the lock
    program: str  # the executable to write


def build(plan: Plan) -> None:
    pinned, overlay = Path(plan["pinned"]), Path(plan["work"], "overlay.json")
    entry, go_mod = pinned / plan["entry"], Path(plan["work"], "go.mod")
    go_mod.write_text(_go_mod(plan))
    # Hide assembly and object files: the assembler's `#include` could read any file that the daemon can.
    replaced = {str(path): "" for path in pinned.rglob("*") if path.suffix in (".s", ".S", ".sx", ".syso")}
    overlay.write_text(json.dumps({"Replace": replaced | {str(pinned / plan["module"] / "go.mod"): str(go_mod)}}))
    files = {entry.name}
    if plan["shared"]:  # `go build` ignores the build constraints of files that it is given by name, so filter first.
        listed = _go(entry.parent, "list", f"-overlay={overlay}", "-e", "-find", "-json=GoFiles", ".")
        files |= set(json.loads(listed).get("GoFiles", ())) & set(plan["shared"])
    # Without a debugger's tables it links much faster. Stack traces do not need them.
    flags = (f"-overlay={overlay}", "-ldflags=-w", "-o", plan["program"])
    _go(entry.parent, "build", *flags, *(f"./{name}" for name in sorted(files)))


def _go_mod(plan: Plan) -> str:
    """Return the `go.mod` to build with. A relative `replace` that leads out of the pinned source is made absolute."""
    folder = Path(plan["pinned"], plan["module"])
    if not (folder / "go.mod").is_file():
        version = re.search(r"\d+\.\d+", _go(Path("/"), "env", "GOVERSION"))
        return f"module agent\ngo {version[0] if version else '1.26'}\n"
    edits = []
    for each in json.loads(_go(folder, "mod", "edit", "-json")).get("Replace") or ():
        target = each["New"]["Path"]
        copy = Path(os.path.normpath(folder / target), "go.mod")
        if target.startswith(".") and plan["project"] and not (copy.is_relative_to(plan["pinned"]) and copy.exists()):
            old = "@".join(filter(None, (each["Old"]["Path"], each["Old"].get("Version"))))
            edits.append(f"-replace={old}={os.path.normpath(Path(plan['project'], plan['module'], target))}")
    return _go(folder, "mod", "edit", "-print", *edits) if edits else (folder / "go.mod").read_text()


def _go(folder: Path, *args: str) -> str:
    return subprocess.run(["go", *args], cwd=folder, capture_output=True, text=True, check=True).stdout


def main(plan: Plan) -> None:
    """Build under a lock, since runs of the same source share one program. If the build fails, say how to fix it."""
    with Path(plan["work"], "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            build(plan)
            return
        except subprocess.CalledProcessError as error:
            problem = error.stderr.strip().removeprefix("# command-line-arguments\n")
        except OSError as error:
            problem = str(error)
    if os.path.exists(plan["program"]):  # A deploy may have removed a dependency; the run must still finish.
        print(f"[chidorid] the agent's earlier build runs, since a new one failed: {problem}", file=sys.stderr)
    elif _MISSING_MODULES.search(problem):
        folder = Path(plan["project"], plan["module"])
        has_module = Path(plan["pinned"], plan["module"], "go.mod").exists()
        fix = "go mod tidy" if has_module else "go mod init agent && go mod tidy"
        sys.exit(f"{problem}\nthe daemon downloads nothing; in {folder}, run: {fix}")
    else:
        sys.exit(problem)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
