"""Starts Go agents. They are compiled from the pinned source outside the sandbox, and run inside it."""

import json
import os
import sys
from pathlib import Path, PurePosixPath

from chidori_common import sdk_origin
from chidori_common.capture import go_imports
from chidori_journal.errors import Invalid
from chidori_journal.model.facts import Launch
from chidori_journal.model.sources import Source
from chidori_journal.model.values import digest
from chidorid.languages import go_build
from chidorid.languages.base import Command, require

ENDINGS: tuple[str, ...] = (".go",)

_SDK = sdk_origin.GO_MODULE
_INSTALL = "install Go 1.26 or later (`brew install go`, `sudo snap install go --classic`), then restart the daemon"

# The build gets these variables from the daemon, and none from the run: `--env GOFLAGS` could name a program to run.
_INHERITED = ("PATH", "HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "GOENV", "GOPATH", "GOCACHE", "GOMODCACHE")
_FORCED = {
    "CGO_ENABLED": "0",
    "GO111MODULE": "on",
    "GOFLAGS": "-mod=readonly -buildvcs=false",
    "GOGC": "400",  # The build runs on every start, and would spend a third of its time collecting.
    "GONOPROXY": "none",
    "GOPROXY": "off",
    "GOSUMDB": "off",
    "GOTOOLCHAIN": "local",
    "GOWORK": "off",
}


def check(source: Source, launch: Launch) -> None:
    require("go", _INSTALL)
    entry, module = source.tree.entry, _module_of(source)
    if go_imports.package(source.contents[entry]) != "main":
        raise Invalid(f"{entry} is not in package main; give the file that has the agent's func main")
    files = (content for name, content in source.contents.items() if name.endswith(".go"))
    uses_sdk = any(_SDK in go_imports.imports(content) for content in files)
    if uses_sdk and (module is None or _SDK.encode() not in source.contents[str(module / "go.mod")]):
        advice = sdk_origin.find().advice("go", first="go mod init agent" if module is None else "")
        raise Invalid(f"no go.mod of {entry} has the Go SDK; in its folder, {advice}")


def command(source: Source, launch: Launch, pinned: Path, cache: Path) -> Command:
    entry, module = PurePosixPath(source.tree.entry), _module_of(source)
    # The project's path is part of the key, because a relative `replace` in go.mod depends on it.
    work = cache / "go" / digest(f"{source.id} {launch.source_root}".encode())
    program = work / "out" / "agent"
    program.parent.mkdir(parents=True, exist_ok=True)
    beside = (name for name in source.contents if name.endswith(".go") and PurePosixPath(name).parent == entry.parent)
    plan = go_build.Plan(
        pinned=os.path.realpath(pinned),
        project=launch.source_root,
        module=str(module or entry.parent),
        entry=str(entry),
        shared=[PurePosixPath(name).name for name in beside if go_imports.is_shared_by_mains(source.contents[name])],
        work=str(work),
        program=str(program),
    )
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | _FORCED
    settings = [f"{name}={value}" for name, value in env.items()]
    build = ["/usr/bin/env", "-i", *settings, sys.executable, "-I", "-S", go_build.__file__, json.dumps(plan)]
    return Command([str(program)], read=(program.parent,), build=build)


def _module_of(source: Source) -> PurePosixPath | None:
    """Return the folder of the `go.mod` nearest to the entry, relative to the source's root."""
    folders = PurePosixPath(source.tree.entry).parents
    return next((folder for folder in folders if str(folder / "go.mod") in source.contents), None)
