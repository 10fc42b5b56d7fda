"""Finds the files that a shell script reads with `.` or `source`."""

import codecs
import os
import re
import shlex
from pathlib import Path

from chidori_common.capture.errors import BadSource

_SHEBANG = re.compile(rb"#![^\n]*\b(ba|da|k|z)?sh\b")
_SUBSTITUTION = r"\$\((?:[^()\n]|\((?:[^()\n]|\([^()\n]*\))*\))*\)|`[^`\n]*`"
_WORD = rf"""(?:{_SUBSTITUTION}|\\.|'[^'\n]*'|"(?:{_SUBSTITUTION}|\\.|[^"\n])*+"|[^\s;&|<>()"'])++"""
_SOURCED = re.compile(rf"(?:^|[;&|(){{]|\b(?:if|then|else|do)\s)[ \t]*(?:\.|source)[ \t]+({_WORD})", re.M)
_COMMENT = re.compile(r"^[ \t]*#.*", re.M)
# A folder that only the shell can compute, such as `$(dirname "$0")/` or `$HERE/`.
_COMPUTED_FOLDER = re.compile(r".*(?:[)}`]|\$\w+)/")


def is_script(path: Path, content: bytes) -> bool:
    return path.suffix in (".sh", ".bash") or bool(_SHEBANG.match(content.removeprefix(codecs.BOM_UTF8)))


def check(path: Path, content: bytes) -> None:
    """Raise `BadSource` for a script saved in Windows's format, since the shell's own error does not name the cause."""
    has_crlf = content.partition(b"\n")[0].endswith(b"\r")
    if has_crlf or content.startswith(codecs.BOM_UTF8):
        flaw = "CRLF line endings" if has_crlf else "a byte order mark"
        fix = rf"perl -pi -e 's/\r$//; s/^\xEF\xBB\xBF//' {shlex.quote(str(path))}"
        raise BadSource(f"{path.name} has {flaw}, which a shell cannot read; run: {fix}")


def local_files(path: Path, content: bytes, entry: Path, root: Path) -> list[Path]:
    """Return the sourced files that exist beside the script, beside the entry, or in the root.

    A folder that the shell would compute, such as `$HERE/`, is assumed to be one of those three.
    """
    text = content.partition(b"\0")[0].decode(errors="replace")  # A script may have an archive after it.
    found = []
    for word in _SOURCED.findall(_COMMENT.sub("", text)):
        name = re.sub(r"""\\(.)|["']""", r"\1", word)
        if computed := _COMPUTED_FOLDER.match(name):
            name = name[computed.end() :]
        candidates = (Path(os.path.normpath(folder / name)) for folder in (path.parent, entry.parent, root))
        found += [each for each in candidates if each.is_relative_to(root) and os.path.isfile(each)]
    return found
