"""Finds the local files that a Go file needs: its module's files, the packages that it imports, and what it embeds.

It reads tokens rather than run the go command, which the capturing machine may not have.
"""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from chidori_common.capture.errors import BadSource
from chidori_common.capture.key_files import is_key_file
from chidori_common.capture.project import is_secret_name

_LITERAL = r'"(?:\\.|[^"\\\n])*"|`[^`]*`'
_TOKEN = re.compile(rf"//[^\n]*|/\*.*?\*/|{_LITERAL}|'(?:\\.|[^'\\\n])*'|\w+|\S", re.DOTALL)
_WORD = re.compile(rf"//.*|{_LITERAL}|\S+")


def module_folder(path: Path) -> Path | None:
    """Return the nearest folder above `path` that has a `go.mod`."""
    return next((folder for folder in path.parents if (folder / "go.mod").is_file()), None)


def local_files(path: Path, content: bytes, entry: Path, root: Path) -> list[Path]:
    found = list(_embedded(path.parent, content))
    if own := module_folder(path):
        found += [file for file in (own / "go.mod", own / "go.sum") if file.is_file()]
    if path == entry:
        # A folder may hold several agents, each with a `main` of its own, and files that they share.
        found += [file for file in _go_files(path.parent) if is_shared_by_mains(_read(file))]
    if main_module := module_folder(entry):
        modules = {name: folder for name, folder in _modules(main_module) if folder.is_relative_to(root)}
        found += [file for folder in modules.values() if (file := folder / "go.mod").is_file()]
        for imported in imports(content):
            for name, folder in modules.items():
                if f"{imported}/".startswith(f"{name}/") and ".." not in imported.split("/"):
                    found += _go_files(folder / imported[len(name) :].lstrip("/"))
    return found


def package(content: bytes) -> str:
    """Return the name in a file's package clause, or "" if it has none."""
    words = _code(content)
    return next(words, "") if next(words, "") == "package" else ""


def is_shared_by_mains(content: bytes) -> bool:
    """Return whether a file is in package main but has no `func main`, so that every agent beside it may use it."""
    words = list(_code(content))
    return package(content) == "main" and ("func", "main", "(") not in zip(words, words[1:], words[2:], strict=False)


def imports(content: bytes) -> Iterator[str]:
    for word in _code(content):
        if word in ("func", "var", "const", "type"):  # Imports come before every other declaration.
            return
        if word[0] in '"`':
            yield word[1:-1]


def _tokens(content: bytes) -> Iterator[str]:
    return (match[0] for match in _TOKEN.finditer(content.decode("utf-8-sig", "replace")))


def _code(content: bytes) -> Iterator[str]:
    """Yield the tokens that are not comments."""
    return (token for token in _tokens(content) if not token.startswith(("//", "/*")))


def _words(line: str) -> list[str]:
    return [word.strip('"`') for word in _WORD.findall(line) if not word.startswith("//")]


def _modules(folder: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and folder of the module in `folder`, and of each that it replaces with a relative path."""
    for line in _read(folder / "go.mod").decode(errors="replace").splitlines():
        match _words(line):
            case ["module", name]:
                yield name, folder
            case ["replace", name, *_, "=>", target] | [name, *_, "=>", target] if target.startswith("."):
                yield name, Path(os.path.normpath(folder / target))


def _go_files(folder: Path) -> list[Path]:
    files = (file for file in sorted(folder.glob("*.go")) if file.is_file())
    return [file for file in files if not file.name.endswith("_test.go") and not file.name.startswith(("_", "."))]


def _embedded(folder: Path, content: bytes) -> Iterator[Path]:
    """Yield the files that `//go:embed` directives name, by the compiler's rules for hidden files and links."""
    directives = (token for token in _tokens(content) if token.startswith(("//go:embed ", "//go:embed\t")))
    for word in (word for directive in directives for word in _words(directive.removeprefix("//go:embed"))):
        pattern = word.removeprefix("all:")
        if pattern.startswith("/") or ".." in pattern.split("/"):
            continue  # The compiler refuses it.
        for match in (folder / name for name in glob.iglob(pattern, root_dir=folder, include_hidden=True)):
            for file in match.rglob("*") if match.is_dir() else [match]:
                is_hidden = any(part.startswith(("_", ".")) for part in file.relative_to(match).parts)
                if file.is_file() and not file.is_symlink() and (word != pattern or not is_hidden):
                    if is_key_file(file) and not is_secret_name(file.name):  # Left out, it would break the build.
                        raise BadSource(f"{file} holds keys, so it cannot be embedded; read it at run time")
                    yield file


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadSource(f"cannot read {path}: {error.strerror}") from None
