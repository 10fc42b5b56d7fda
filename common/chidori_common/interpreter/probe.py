"""Prints facts about the interpreter that runs it. Usage: python -I -S probe.py < names.json

It runs outside the sandbox, so it must run none of a project's code. An editable install puts the project on the path,
and a usual start would then import a `sitecustomize.py` from there, or any module that a `.pth` file looks for.

Any agent's interpreter may run this file, so it needs only Python 3.6 and the standard library.
"""

import json
import os
import site
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType


class OnlyInstalled:
    """An import hook that refuses every module outside the standard library and the folders of installed packages."""

    def __init__(self) -> None:
        self._standard_library = list(sys.path)

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        # A virtual environment's hooks run before its prefix is among the `PREFIXES`.
        installed = site.getsitepackages([sys.prefix, *site.PREFIXES])
        allowed = tuple(os.path.join(each, "") for each in (*self._standard_library, *installed))
        if spec and spec.has_location and not str(spec.origin).startswith(allowed):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec


def main() -> None:
    names, guard = json.load(sys.stdin), OnlyInstalled()
    sys.meta_path.insert(0, guard)
    site.main()
    sys.meta_path.remove(guard)
    # Looking for a top-level name runs no module.
    installed = [name for name in names if name in sys.modules or find_spec(name)]
    users_own = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))]
    if sys.prefix == sys.base_prefix:
        users_own.append(site.getusersitepackages())
    facts = {
        "path": sys.executable,
        "version": sys.version_info[:2],
        "folders": [sys.prefix, sys.base_prefix, *sys.path],
        "installed": installed,
        "users_own": [name for name in names if PathFinder.find_spec(name, users_own)],
    }
    print(f"\n{json.dumps(facts)}")  # A `.pth` file may have printed something.


if __name__ == "__main__":
    main()
