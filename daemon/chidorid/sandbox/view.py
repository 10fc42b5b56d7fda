"""Which files an isolated agent sees."""

import os
import shutil
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from chidori_common import interpreter
from chidori_common.capture import is_secret_name

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/sys/devices/system/cpu")
_ETC = """
    alternatives ld.so.cache ld.so.conf ld.so.conf.d localtime timezone passwd group hosts nsswitch.conf os-release
    mime.types fonts ssl/certs ssl/openssl.cnf pki/tls/certs ca-certificates java* python3* debian_version lsb-release
    bash.bashrc
"""
_SEARCHED_ENTRIES = 5000
_NOT_SEARCHED = frozenset({".git", ".venv", "venv", "node_modules", "site-packages", "__pycache__"})


@dataclass(frozen=True, slots=True)
class View:
    """The paths that an agent may read, may write, or must not see. Where paths nest, the innermost decides."""

    read: frozenset[Path]
    write: frozenset[Path]
    hidden: frozenset[Path]

    def layers(self) -> list[tuple[Path, str]]:
        """Return each path with its mode, outermost first. Paths that would change nothing are left out."""
        modes = (
            dict.fromkeys(self.read, "read") | dict.fromkeys(self.write, "write") | dict.fromkeys(self.hidden, "hidden")
        )
        return [
            (path, mode)
            for path, mode in sorted(modes.items())
            if mode != (outer := next((modes[each] for each in path.parents if each in modes), "hidden"))
            and (mode, outer) != ("read", "write")
        ]


def view_of(
    projects: Iterable[str],
    programs: Iterable[str],
    read: Iterable[Path],
    write: Iterable[Path],
    hidden: Iterable[Path],
) -> View:
    """Return the view for an agent: the system, its projects without their key files, and its programs."""
    folders = [
        folder for each in projects if each and (folder := Path(each).resolve()) != Path("/") and folder.is_dir()
    ]
    secrets = [path for folder in folders for path in _private_in(folder)]
    system = [*map(Path, _SYSTEM), *(path for name in _ETC.split() for path in Path("/etc").glob(name))]
    needed = [*system, *folders, *(path for program in programs for path in _installation(program)), *read]
    return View(_real(needed), _real(write), _real([*hidden, *secrets]))


def links_to(paths: Iterable[str]) -> dict[Path, str]:
    """Return the symbolic links that lead to `paths` and to the system folders, with their targets."""
    links: dict[Path, str] = {}
    pending = [Path(path) for path in (*_SYSTEM, "/etc/localtime", *paths) if path]
    while pending:
        path = pending.pop()
        for part in (path, *path.parents):
            link = part.parent.resolve() / part.name
            if link not in links and link.is_symlink():
                links[link] = os.readlink(link)
                pending.append(link.parent / links[link])
    return links


def _real(paths: Iterable[Path]) -> frozenset[Path]:
    return frozenset(path.resolve() for path in paths if os.path.exists(path)) - {Path("/")}


def _private_in(project: Path) -> Iterator[Path]:
    """Yield a project's `.env` files. In a home folder, yield every dot file at its top too.

    Each launch pays for this search, so it looks at the shallowest folders first, and not at all of a huge project.
    """
    is_home = project == Path.home().resolve() or project.parent == Path("/home") or project == Path("/root")
    pending, seen = deque([str(project)]), 0
    while pending and seen < _SEARCHED_ENTRIES:
        is_top_of_home = is_home and not seen
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                seen += 1
                if (is_top_of_home and entry.name.startswith(".")) or (is_secret_name(entry.name) and entry.is_file()):
                    yield Path(entry.path)
                elif entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_SEARCHED:
                    pending.append(entry.path)


def _installation(program: str) -> Iterable[Path]:
    """Return the folders that `program` needs in order to run."""
    found = shutil.which(program)
    if found is None:
        return ()
    if Path(found).name.startswith(("python", "pypy")):
        return _python(found)
    folder = Path(found).resolve().parent
    is_own_tree = folder.name == "bin" and folder.parent not in (Path.home(), Path.home() / ".local")
    return (folder.parent if is_own_tree else folder,)


def _python(python: str) -> list[Path]:
    if (found := interpreter.examine(python)) is None:
        raise OSError(f"{python} does not run")
    return list(found.folders)


def own_python() -> str:
    """Return the daemon's interpreter outside its virtual environment, which the sandbox's scripts do not need."""
    return os.path.realpath(sys.executable)
