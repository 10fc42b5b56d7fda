"""Chooses the interpreter of a Python agent. chidorictl's own environment is the last resort."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from chidori_client.errors import ChidoriError
from chidori_client.tooling import git
from chidori_common import interpreter, sdk_origin
from chidorictl.views.output import say

_SDK = frozenset({"chidori_client"})
# pipx and uv each leave one of these in an environment that they have made for a single tool.
_MARKS_OF_A_TOOL = ("pipx_metadata.json", "uv-receipt.toml")
_ACTIVATED_PATH = re.compile(r"VIRTUAL_ENV=[^/\n]*(/.*/\.venv)\b")


def choose(folder: Path, *, needs_sdk: bool) -> str:
    """Return the interpreter of the active virtual environment, or else the first that suits an agent in `folder`."""
    if environment := os.environ.get("VIRTUAL_ENV"):
        return str(Path(environment, "bin", "python").absolute())
    for python, has_sdk in map(_probe, _candidates(folder)):
        if python and (has_sdk or not needs_sdk):
            return python
    return sys.executable


def explain(folder: Path, chosen: str) -> None:
    """Say why the project's environment was passed over, if it was."""
    venv = _venv_around(folder)
    if venv is None or os.environ.get("VIRTUAL_ENV") or Path(chosen).parent.resolve() == (venv / "bin").resolve():
        return
    if _was_made_here(venv):
        why = _what_it_lacks(str(venv / "bin/python"))
    else:
        why = "may have come with the code; if you trust it, activate it"
    say(f"note: the agent runs with {chosen}, since {venv} {why}")


def require_sdk(python: str) -> None:
    if Path(python).parent != Path(sys.executable).parent and not _probe(python)[1]:
        raise ChidoriError(f"{python} {_what_it_lacks(python)}")


def _candidates(folder: Path) -> Iterator[str]:
    """Yield the interpreters to try before this one."""
    venv = _venv_around(folder)
    if venv and venv.resolve() == Path(sys.prefix).resolve():
        return
    if venv and _was_made_here(venv):
        yield str(venv / "bin/python")
    is_tool = any(Path(sys.prefix, name).exists() for name in _MARKS_OF_A_TOOL)
    if is_tool and (on_path := shutil.which("python3")) and os.path.isabs(on_path):
        yield on_path


def _venv_around(folder: Path) -> Path | None:
    venvs = (each / ".venv" for each in (folder, *folder.parents))
    return next((each for each in venvs if os.path.isfile(each / "pyvenv.cfg")), None)


@cache
def _was_made_here(venv: Path) -> bool:
    """An interpreter is examined outside the sandbox, so one that came in a clone or an archive must not be run."""
    try:
        made_at = set(_ACTIVATED_PATH.findall((venv / "bin/activate").read_text(errors="replace")))
        if made_at != {str(venv)} or venv.stat().st_uid != os.geteuid():
            return False
    except OSError:
        return False
    return not (shutil.which("git") and git(venv.parent, "ls-files", "--", venv.name).stdout)


@cache
def _probe(python: str) -> tuple[str, bool]:
    """Return an interpreter's own path, past any shim, and whether it has the SDK. The path is "" if it is unfit."""
    found = interpreter.examine(python, _SDK)
    if found is None or found.version < (3, 11):
        return "", False
    return found.path, bool(found.packages or found.users_packages)


def _what_it_lacks(python: str) -> str:
    if not _probe(python)[0]:
        return "does not run as Python 3.11 or later; make that environment anew, or activate another"
    return f"cannot load chidori_client; in that environment, {sdk_origin.find().advice('pip')}"
