"""Matching text that may be a path or a URL.

The daemon cannot know how a tool or a server will read such text. So each test here has three results: True or False
where the readings agree, and None where they do not. None fails an `allow` rule, and matches an `ask` or `deny` rule.
"""

import posixpath
import re
import unicodedata
from fnmatch import fnmatchcase
from urllib.parse import unquote

_PARENT = re.compile(r"(?<![\w.-])\.\.(?=/|$)|(?<=/)\.\.(?![\w.-])")
_URL = re.compile(r"([A-Za-z*][A-Za-z0-9+.*-]*)://([^/?#]*)(.*)", re.DOTALL)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_DECODING_ROUNDS = 3


def is_same(text: str, wanted: str) -> bool | None:
    """Whether `text` is `wanted`. None if it is only another spelling of the same path."""
    if text == wanted:
        return True
    return None if _normalized(text) == _normalized(wanted) else False


def matches_glob(text: str, pattern: str) -> bool | None:
    """Whether `text` fits `pattern`, in which `*` stands for any characters."""
    readings = {_normalized(text), _normalized(_without_user(text))}
    results = {fnmatchcase(text, pattern), *(_fits(reading, _normalized(pattern)) for reading in readings)}
    # Without a slash in the pattern, text that does not fit it is likely to be prose, and dots in it mean nothing.
    if len(results) > 1 or (_may_escape(text, pattern) and (True in results or "/" in pattern)):
        return None
    return results.pop()


def is_under(path: str, folder: str) -> bool | None:
    """Whether `path` is `folder` or inside it, by whole names: `/v1` covers `/v1/a`, and not `/v10`."""
    results = {_is_inside(path, folder), _is_inside(_decoded(path), _decoded(folder))}
    return None if len(results) > 1 or _may_escape(path, folder) else results.pop()


def _is_inside(path: str, folder: str) -> bool:
    path, folder = (posixpath.normpath(each).replace("//", "/").rstrip("/") for each in (path, folder))
    if folder == ".":
        return path.split("/")[0] not in ("", "..", "~")
    return path == folder or path.startswith(f"{folder}/")


def _may_escape(text: str, pattern: str) -> bool:
    """Whether `text` has a `..` that the rule does not spell out, or a NUL, at which C code would cut it."""
    return "\0" in (decoded := _decoded(text)) or len(_PARENT.findall(decoded)) > len(_PARENT.findall(pattern))


def _fits(text: str, pattern: str) -> bool:
    """Match a normalized glob. In a URL, a `*` in the host must not reach into the path, nor one in the scheme."""
    url, wanted = _URL.fullmatch(text), _URL.fullmatch(pattern)
    if url and wanted and not (fnmatchcase(url[1], wanted[1]) and fnmatchcase(url[2], wanted[2])):
        return False
    return fnmatchcase(text, pattern)


def _without_user(text: str) -> str:
    """Drop a URL's user before it is decoded. An escaped slash in the user would make it look like the host."""
    url = _URL.fullmatch(text)
    return f"{url[1]}://{url[2].rpartition('@')[2]}{url[3]}" if url else text


def _decoded(text: str) -> str:
    """Undo what a file system, a URL parser or a proxy may undo: escapes, wide characters and backslashes."""
    for _ in range(_DECODING_ROUNDS):
        text = unquote(text)
    return re.sub(r"[\t\r\n]", "", unicodedata.normalize("NFKC", text)).replace("\\", "/")


def _normalized(text: str) -> str:
    """Return the one spelling that all spellings of a path or a URL share."""
    decoded = _decoded(text)
    if url := _URL.fullmatch(decoded):
        scheme, host = url[1].lower(), url[2].rpartition("@")[2].lower()
        host = host.removesuffix(_DEFAULT_PORTS.get(scheme, "")).removesuffix(".")
        return f"{scheme}://{host}{_without_dots(url[3])}"
    return _without_dots(decoded)


def _without_dots(path: str) -> str:
    if "/" not in path:
        return path
    normal = posixpath.normpath(path).replace("//", "/")
    return f"{normal}/" if path.endswith("/") and normal != "/" else normal
