"""Reads an agent's files, and chooses the interpreter that will run them."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from chidori_client.errors import ChidoriError
from chidori_common import capture
from chidori_proto.v1.common_pb2 import Source
from chidori_proto.v1.runs_pb2 import Launch

_HAS_SDK = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('chidori_client'))"


def callers_python() -> str:
    """Return the interpreter of the active virtual environment, or else the one that runs this command."""
    if environment := os.environ.get("VIRTUAL_ENV"):
        return str(Path(environment, "bin", "python").absolute())
    return sys.executable


def load(file: Path, env_names: list[str] | None = None) -> tuple[Source, Launch]:
    """Read an agent's source, and describe how to launch it as this shell would."""
    entry, python = file.resolve(), callers_python()
    try:
        root = capture.root_of(entry)
    except capture.BadSource as error:
        raise ChidoriError(str(error)) from None
    launch = Launch(source_root=str(root), working_folder=os.getcwd(), python=python, env_names=env_names)
    launch.ignore_rules = ignore_rules(entry.parent)
    return read_source(entry, root, python), launch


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
        return read_source(entry, Path(launch.source_root), launch.python or callers_python()), launch.source_root
    source, own = load(file)
    return source, own.source_root


def read_source(entry: Path, root: Path, python: str, edited: Mapping[str, bytes] | None = None) -> Source:
    """Read an entry file and what it imports. `edited` has contents to use in place of those on disk."""
    try:
        source = capture.capture(entry, root, python, edited)
    except capture.BadSource as error:
        raise ChidoriError(str(error)) from None
    uses_sdk = entry.suffix == ".py" and any(b"chidori_client" in content for content in source.files.values())
    if uses_sdk and Path(python).parent != Path(sys.executable).parent:
        _require_sdk(python)
    return source


def passed_env(launch: Launch) -> dict[str, str]:
    """Return this shell's values of the variables that a run was given with `--env`."""
    return {name: os.environ[name] for name in launch.env_names if name in os.environ}


def _require_sdk(python: str) -> None:
    try:
        missing = subprocess.run([python, "-P", "-c", _HAS_SDK], capture_output=True, check=False).returncode
    except OSError as error:
        raise ChidoriError(f"cannot run {python}: {error.strerror}; activate a working environment") from None
    if missing:
        raise ChidoriError(
            f"{python} cannot load chidori_client, which needs Python 3.11 or later; "
            "install chidorid into that environment, or deactivate it"
        )
