"""Asks a Python interpreter about itself, without running any code of the project that it belongs to."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

_PROBE = Path(__file__).with_name("probe.py")
_TIMEOUT_S = 30


@dataclass(frozen=True, slots=True)
class Interpreter:
    """What an interpreter says about itself, and about the packages in question."""

    path: str  # past any shim
    version: tuple[int, int]
    folders: tuple[Path, ...]  # its prefixes, and where it looks for modules
    packages: frozenset[str]
    users_packages: frozenset[str]  # those on `PYTHONPATH`, or installed with `pip install --user`

    @property
    def series(self) -> str:
        """The version as text, such as `3.12`."""
        return ".".join(map(str, self.version))


def examine(python: str, packages: frozenset[str] = frozenset()) -> Interpreter | None:
    """Ask an interpreter about itself and these top-level packages. Return None if it does not run."""
    if (found := shutil.which(python)) is None:
        return None
    # Installing or removing a package changes one of these folders, and so the key of the cache.
    changed = tuple(folder.stat().st_mtime_ns for folder in Path(found).parent.parent.glob("lib/*/site-packages"))
    ask = _ask_once if changed or not packages else _ask
    try:
        return ask(found, packages, changed)
    except (OSError, subprocess.SubprocessError, ValueError):
        return None


def _ask(python: str, packages: frozenset[str], changed: object) -> Interpreter:
    argv, names = [python, "-I", "-S", str(_PROBE)], json.dumps(sorted(packages)).encode()
    printed = subprocess.run(argv, input=names, capture_output=True, timeout=_TIMEOUT_S, check=True).stdout
    facts = json.loads(printed.rstrip().rpartition(b"\n")[2])
    on_path = [Path(each) for each in facts["folders"] if each]
    folders = (*on_path, *(project for folder in on_path for project in _projects_behind_hooks(folder)))
    installed, users_own = frozenset(facts["installed"]), frozenset(facts["users_own"])
    return Interpreter(facts["path"], tuple(facts["version"]), folders, installed, users_own)


def _projects_behind_hooks(folder: Path) -> Iterator[Path]:
    """Yield the editable installs in a folder of packages that are found through a hook, and are not on the path."""
    for hook in folder.glob("__editable___*_finder.py"):
        name = hook.name.removeprefix("__editable___").partition("_")[0]
        for note in folder.glob(f"{name}*.dist-info/direct_url.json"):
            yield Path(unquote(urlsplit(json.loads(note.read_bytes())["url"]).path))


_ask_once = lru_cache(maxsize=256)(_ask)
