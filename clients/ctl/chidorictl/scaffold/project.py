"""Puts a new project's files together, and writes all of them or none."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from string import Template

from chidori_client.errors import ChidoriError
from chidorictl.scaffold.languages import Language, terms
from chidorictl.scaffold.supplies import FOLDER, Supplies

TEMPLATES = Path(__file__).with_name("templates")

# A new repository often has these already, and the project works without its own.
_OPTIONAL = ("README.md", ".gitignore")
# An installer or a linter may leave these among the templates.
_LEFT_BY_TOOLS = re.compile(r"__pycache__|node_modules|\.\w+_cache|\.DS_Store")
_DAEMON_REQUIREMENTS = ".github/requirements.txt"


def template(language: Language) -> dict[str, bytes]:
    """Return the files of a project by their paths, with no word yet of where its SDK comes from."""
    files = {_DAEMON_REQUIREMENTS: b"# The daemon and chidorictl, for the CI job.\n"}
    for folder in (TEMPLATES / "common", TEMPLATES / language):
        for path in folder.rglob("*"):
            name = path.relative_to(folder)
            if path.is_file() and not any(map(_LEFT_BY_TOOLS.fullmatch, name.parts)):
                files[name.as_posix()] = path.read_bytes()
    files["README.md"] = Template(files["README.md"].decode()).substitute(terms(language)).encode()
    return files


def supplied(template: Mapping[str, bytes], language: Language, supplies: Supplies) -> dict[str, bytes]:
    """Return a template's files with the daemon and the SDK added."""
    files = {**template, **supplies.files}
    if supplies.files:  # The usual .gitignore of a Node project lists *.tgz.
        files[f"{FOLDER}/.gitignore"] = b"# The CI job needs these files, whatever else git ignores.\n!*\n"
    files[_DAEMON_REQUIREMENTS] += f"{supplies.daemon}\n".encode()
    match language:
        case Language.PYTHON:
            files["requirements.txt"] += f"{supplies.sdk}\n".encode()
        case Language.TYPESCRIPT:
            package = json.loads(files["package.json"])
            package["dependencies"] = {"chidori-client": supplies.sdk, **package["dependencies"]}
            files["package.json"] = f"{json.dumps(package, indent=2)}\n".encode()
        case Language.GO:
            files["go.mod"] = re.sub(rb"(?<==> ).*", supplies.sdk.encode(), files["go.mod"])
    return files


def check_room(folder: Path, names: Iterable[str]) -> list[str]:
    """Raise if any of these files would replace something. Return those that exist and may be done without."""
    taken = set()
    for path in (folder / name for name in names):
        taken |= {each for each in path.parents if os.path.lexists(each) and not os.path.isdir(each)}
        taken |= {path} if os.path.lexists(path) else set()
    kept = [name for name in _OPTIONAL if folder / name in taken]
    if in_the_way := sorted(map(str, taken - {folder / name for name in kept})):
        listed = ", ".join(in_the_way[:3]) + (f" and {len(in_the_way) - 3} more" if len(in_the_way) > 3 else "")
        raise ChidoriError(
            f"init would overwrite {listed}, so it wrote nothing; name a new folder, as in `chidorictl init my-agent`"
        )
    return kept


def write(folder: Path, files: Mapping[str, bytes]) -> None:
    """Create the files. If one cannot be created, even because it has just appeared, remove those that were."""
    try:
        with ExitStack() as undo:
            for name, content in files.items():
                path = folder / name
                for parent in reversed(path.parents):
                    if not parent.is_dir():
                        parent.mkdir()
                        undo.callback(_remove_if_empty, parent)
                with path.open("xb") as file:
                    undo.callback(path.unlink)
                    file.write(content)
            undo.pop_all()
    except OSError as error:
        raise ChidoriError(
            f"cannot write {error.filename or folder}: {error.strerror}; nothing was kept, so try another folder"
        ) from None


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
