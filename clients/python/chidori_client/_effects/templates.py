"""Collects the text of a template and of the files that it includes, for the daemon to render."""

import os
import re
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

from chidori_client._effects.caller import Caller
from chidori_client.errors import InvalidCall
from chidori_common.capture.rules import TEMPLATE_INCLUDE

_COMPUTED = re.compile(r"""\{%[-+]?\s*(include|extends)\s+([^\s"']|["'][^"']*["']\s*[~+])""")
_LONGEST_PATH = 1024
_INLINE = re.compile(r"\{[{%#]|[\n\0]|://")
# Matches one word with an extension or a folder, and several words that have both or end like a template's name.
_LOOKS_LIKE_A_PATH = re.compile(
    r"\S*\.[a-z][a-z0-9]{0,9}|[\w.~-]*(/[\w.-]+)+|.*/.*\S\.[a-z][a-z0-9]{0,9}"
    r"|.*\S\.(j2|jinja2?|md|txt|te?mpl|tpl|html?|xml|prompt|ya?ml|json|toml|sql)",
    re.IGNORECASE,
)


def arguments(caller: Caller, source: str | PurePath) -> dict[str, Any]:
    """Return the arguments of a `template` call, apart from its variables. `source` is a template or its path."""
    root = caller.source_root
    # A launched run reads the copy that is pinned with its source, whatever is on disk by now.
    files = Path(os.environ.get("CHIDORI_PINNED_ROOT", root))
    folders, name = [os.path.dirname(caller.site.rpartition(":")[0]), ""], None
    if isinstance(source, PurePath) or _is_path(source, [files, Path(root)], folders):
        given = os.path.relpath(os.path.realpath(source), root) if os.path.isabs(source) else os.fspath(source)
        name = _find(files, given, folders)
        if name is None:
            raise InvalidCall(
                f"the template {given} is not in the run's source; check its path, or include it in chidori.toml. "
                "If this is the template's text, end it with a newline"
            )
        source, folders = _read(files / name), [os.path.dirname(name), *folders]
    includes: dict[str, str] = {}
    pending = _named_in(source, files / folders[0], name)
    while pending:
        if (included := pending.pop()) not in includes and (found := _find(files, included, folders)):
            includes[included] = _read(files / found)
            folders.append(os.path.dirname(found))
            pending += _named_in(includes[included], files / folders[-1], found)
    return {"source": source, "name": name, "includes": includes or None}


def _is_path(source: str, roots: list[Path], folders: list[str]) -> bool:
    """Tell a path from a template. Text with no Jinja would only render as itself, so in doubt it is a path."""
    if len(source) > _LONGEST_PATH or _INLINE.search(source):
        return False
    return bool(_LOOKS_LIKE_A_PATH.fullmatch(source)) or any(_find(root, source, folders) for root in roots)


def _named_in(text: str, folder: Path, name: str | None) -> list[str]:
    """Return the files that a template includes. If it computes a name, that may be any template beside it."""
    siblings = folder.glob(f"*{Path(name or 'a.j2').suffix}") if _COMPUTED.search(text) else ()
    return [*TEMPLATE_INCLUDE.findall(text), *sorted(path.name for path in siblings)]


def _find(root: Path, name: str, folders: Iterable[str]) -> str | None:
    paths = (os.path.normpath(os.path.join(folder, name)) for folder in folders)
    return next((path for path in paths if not path.startswith(("/", "../")) and os.path.isfile(root / path)), None)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")  # This also turns any line ending into \n.
    except UnicodeDecodeError:
        raise InvalidCall(f"the template {path.name} is not UTF-8; save it as UTF-8") from None
