"""Which packages a Python agent imports, and which of them an interpreter has. No package is imported to find out."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath

import orjson

from chidori_common.capture.python_imports import top_level_names
from chidori_journal.model.sources import Source

_PROBE = """
import importlib.util, json, sys
found = [name for name in json.load(sys.stdin) if name in sys.modules or importlib.util.find_spec(name)]
print(json.dumps(["%d.%d" % sys.version_info[:2], found]))
"""
_PROBE_TIMEOUT_S = 30

_names_in = lru_cache(maxsize=1024)(top_level_names)


@dataclass(frozen=True, slots=True)
class Interpreter:
    """The version of an interpreter, such as `3.12`, and those of the packages in question that it has."""

    version: str
    packages: frozenset[str]


def imported_by(source: Source, python: str) -> frozenset[str]:
    """Return the top-level names that the source may import, apart from its own and the standard library's."""
    files = [name for name in source.contents if name.endswith(".py")]
    own = {part for name in files for part in PurePosixPath(name).with_suffix("").parts}
    imported = frozenset().union(*(_names_in(source.contents[name], python) for name in files))
    return imported - own - sys.stdlib_module_names


def probe(python: str, packages: frozenset[str]) -> Interpreter | None:
    """Ask an interpreter about these packages. Return None if it does not run."""
    if (found := shutil.which(python)) is None:
        return None
    # Installing or removing a package changes one of these folders, and so the key of the cache.
    folders = Path(found).parent.parent.glob("lib/*/site-packages")
    changed = tuple(folder.stat().st_mtime_ns for folder in folders)
    try:
        return (_probe_once if changed else _probe)(found, packages, changed)
    except (OSError, subprocess.SubprocessError):
        return None


def _probe(python: str, packages: frozenset[str], changed: object) -> Interpreter:
    argv, names = [python, "-I", "-c", _PROBE], orjson.dumps(sorted(packages))
    printed = subprocess.run(argv, input=names, capture_output=True, timeout=_PROBE_TIMEOUT_S, check=True).stdout
    version, found = orjson.loads(printed.splitlines()[-1])
    return Interpreter(version, frozenset(found))


_probe_once = lru_cache(maxsize=256)(_probe)
