"""Finds the folders that installed programs need, so that the sandbox can show those and no others.

Nothing here runs a program. A tool's own folder often has its user's credentials at the top, as `~/.cargo` does, so
only the parts that an installation usually has are named.
"""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

_SHOWN_ANYWAY = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "share", "pyvenv.cfg")
# An installation that has one of these files needs more: they mark Go, a JDK and conda.
_BESIDE_MARK = {
    "go.env": ("go.env", "VERSION", "src", "pkg"),
    "jmods": ("conf", "jmods", "release"),
    "conda-meta": ("ssl",),
}
_BESIDE_SHIMS = ("bin", "libexec", "plugins", "pyenv.d", "rbenv.d", "version", "versions", "installs")
# pip writes the second form when the interpreter's path is long or has a space.
_FIRST_LINE = re.compile(rb"""#!/bin/sh\n'''exec' ["']?(/[^"'\n]+?)["']? "\$0"|#![ \t]*(\S+)(?:[ \t]+([^\n]*))?""")
_VENV_HOME = re.compile(r"^home\s*=\s*(.+?)\s*$", re.MULTILINE)


def first_line_of(content: bytes) -> tuple[str, str]:
    """Return the interpreter that a script names and its argument, or two empty strings."""
    found = _FIRST_LINE.match(content[:1024])
    if not found or b"\0" in found[0]:
        return "", ""
    return os.fsdecode(found[1] or found[2]), os.fsdecode(found[3] or b"").strip()


def start_of(program: Path) -> bytes:
    with suppress(OSError):
        if program.is_file():
            with program.open("rb") as file:
                return file.read(1024)
    return b""


def interpreter_of(content: bytes, search_path: str | None = None) -> str:
    """Return the path of the program that runs a script, looking through `env`. It is empty if there is none."""
    interpreter, argument = first_line_of(content)
    if Path(interpreter).name == "env":
        name = next((word for word in argument.split() if not word.startswith("-") and "=" not in word), "")
        return (name and shutil.which(name, path=search_path)) or ""
    return interpreter


def needed_by_path(search_path: Iterable[str]) -> list[Path]:
    """Return the folders of a PATH, and what the programs in them need."""
    needed: list[Path] = []
    for folder in map(Path, search_path):
        if folder.is_absolute() and str(folder) not in _SHOWN_ANYWAY:
            with suppress(OSError):
                needed += _needed_by_folder(folder, folder.stat().st_mtime_ns)
    return list(dict.fromkeys(needed))


def toolchain_homes(search_path: Iterable[str]) -> dict[str, Path]:
    """Return the folders that tools would look for in the user's home folder, by the variable that names each."""
    for folder in map(Path, search_path):
        rustup = folder.parent.with_name(".rustup") if folder.parts[-2:] == (".cargo", "bin") else None
        if rustup and rustup.is_absolute() and _has(rustup, "toolchains"):
            return {"RUSTUP_HOME": rustup}
    return {}


def needed_by(program: Path) -> Iterator[Path]:
    """Yield what one program needs. pipx, uv and npm put a link to it on the PATH, and install it elsewhere."""
    yield program
    real = Path(os.path.realpath(program))
    yield from _installation_around(real.parent)
    interpreter = Path(first_line_of(start_of(real))[0])
    if interpreter.is_absolute() and str(interpreter.parent) not in _SHOWN_ANYWAY and os.access(interpreter, os.X_OK):
        yield interpreter
        yield from _installation_around(interpreter.parent)


@lru_cache(maxsize=256)
def _needed_by_folder(folder: Path, changed_ns: int) -> list[Path]:
    if _is_too_wide(folder):
        return []
    needed = list(_installation_around(folder))
    for program in folder.iterdir():
        if os.access(program, os.X_OK) and program.is_file():
            own = needed_by(program)
            needed += [path for path in own if path.parent != folder or path.is_symlink()]
    return list(dict.fromkeys(needed))


def _installation_around(folder: Path) -> Iterator[Path]:
    """Yield a folder of programs, and what was installed with it."""
    if "node_modules" in folder.parts:
        yield Path(*folder.parts[: folder.parts.index("node_modules") + 1])
    if _is_too_wide(folder):
        return
    yield folder
    prefix, names = folder.parent, ["lib"]
    if folder.name == "shims":
        names = [*_BESIDE_SHIMS]
    elif folder.name != "bin" or _is_too_wide(prefix):
        return
    elif prefix.name != ".local":  # ~/.local/share holds the user's own data.
        names = [*_BESIDE_BIN, *(name for mark, more in _BESIDE_MARK.items() if _has(prefix, mark) for name in more)]
    yield from (prefix / name for name in names if _has(prefix, name))
    with suppress(OSError, ValueError):
        if (base := _VENV_HOME.search((prefix / "pyvenv.cfg").read_text())) and Path(base[1]).is_absolute():
            python = Path(base[1])
            yield from (python, *(python.parent / name for name in ("lib", "lib64") if _has(python.parent, name)))


def _has(folder: Path, name: str) -> bool:
    return os.path.exists(folder / name)


def _is_too_wide(folder: Path) -> bool:
    """Whether a folder holds far more than programs, as a home folder does."""
    real = Path(os.path.realpath(folder))
    return Path.home().resolve().is_relative_to(real) or real.parent == Path("/home") or real == Path("/tmp")
