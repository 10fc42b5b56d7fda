"""Reads an agent's files, and chooses the interpreter that will run them."""

import os
from collections.abc import Mapping
from pathlib import Path

from chidori_client.errors import ChidoriError
from chidori_common import capture
from chidori_proto.v1.common_pb2 import Source
from chidori_proto.v1.runs_pb2 import Launch
from chidorictl import interpreters
from chidorictl.views.output import say


def load(file: Path, env_names: list[str] | None = None) -> tuple[Source, Launch]:
    """Read an agent's source, and describe how to launch it as this shell would."""
    entry = file.resolve()
    try:
        root = capture.root_of(entry)
    except capture.BadSource as error:
        raise ChidoriError(str(error)) from None
    rules = ignore_rules(entry.parent)
    # Reading the source may take the agent's interpreter, and only then is it known whether that needs the SDK.
    # An agent in another language gets one with the SDK, for its children.
    python = interpreters.choose(entry.parent, needs_sdk=entry.suffix != ".py")
    source = _capture(entry, root, python)
    if _uses_python_sdk(source):
        python = interpreters.choose(entry.parent, needs_sdk=True)
        interpreters.require_sdk(python)
    if entry.suffix == ".py":
        interpreters.explain(entry.parent, python)
    launch = Launch(source_root=str(root), working_folder=os.getcwd(), python=python, env_names=env_names)
    launch.ignore_rules = rules
    return source, launch


def python_of(launch: Launch) -> str:
    """Return a run's interpreter, or else the one that this shell would give it."""
    if os.path.isfile(launch.python):
        return launch.python
    return interpreters.choose(Path(launch.source_root, launch.entry).parent.absolute(), needs_sdk=True)


def explain_kept_python(launch: Launch) -> None:
    """Say so if another environment is active than the one that a run started with, and goes on with."""
    active = os.environ.get("VIRTUAL_ENV")
    is_kept = launch.entry.endswith(".py") and os.path.isfile(launch.python)
    if active and is_kept and Path(launch.python).parent.resolve() != Path(active, "bin").resolve():
        say(f"note: the run keeps {launch.python}; install packages there, or start a new run to use {active}")


def ignore_rules(folder: Path) -> str:
    """Return the `[[replay.ignore]]` rules of the project that a folder is in."""
    try:
        return capture.ignore_rules_around(folder)
    except capture.BadSource as error:
        raise ChidoriError(str(error)) from None


def replacement(file: Path, launch: Launch) -> tuple[Source, str]:
    """Read other code for an existing run, and return it with its root folder.

    The run's own root is kept if the file is under it, so that old and new paths can be compared.
    """
    entry = file.resolve()
    if launch.source_root and entry.is_relative_to(launch.source_root):
        return read_source(entry, Path(launch.source_root), python_of(launch)), launch.source_root
    source, own = load(file)
    return source, own.source_root


def read_source(entry: Path, root: Path, python: str, edited: Mapping[str, bytes] | None = None) -> Source:
    """Read an entry file and what it imports. `edited` has contents to use in place of those on disk."""
    source = _capture(entry, root, python, edited)
    if _uses_python_sdk(source):
        interpreters.require_sdk(python)
    return source


def passed_env(launch: Launch) -> dict[str, str]:
    """Return this shell's values of the variables that a run was given with `--env`."""
    return {name: os.environ[name] for name in launch.env_names if name in os.environ}


def _capture(entry: Path, root: Path, python: str, edited: Mapping[str, bytes] | None = None) -> Source:
    try:
        return capture.capture(entry, root, python, edited)
    except capture.BadSource as error:
        raise ChidoriError(str(error)) from None


def _uses_python_sdk(source: Source) -> bool:
    return source.entry.endswith(".py") and any(b"chidori_client" in content for content in source.files.values())
