"""Has git turn a run's changes into a patch."""

import re
import tempfile
from typing import IO

from chidori_common import file_names
from chidori_common.redaction.placeholders import unescape
from chidori_proto.v1.common_pb2 import FILE_KIND_LINK, File
from chidorictl.workspace.download import Changes, Contents
from chidorictl.workspace.git import temporary_repository


def patch_of(changes: Changes, contents: Contents) -> bytes:
    """Return a patch for `git apply`. It is the diff of two commits that hold only the changed files."""
    with temporary_repository() as repository, tempfile.TemporaryFile() as commits:
        _write_commit(commits, b"before", [change.before for change in changes.files if change.before], contents)
        _write_commit(commits, b"after", [change.after for change in changes.files if change.after], contents)
        commits.seek(0)
        repository.run("fast-import", "--quiet", stdin=commits)
        return repository.run("diff-tree", "-r", "--patch", "--binary", "--abbrev=12", "before", "after", "--")


def _write_commit(stream: IO[bytes], name: bytes, files: list[File], contents: Contents) -> None:
    """Write a commit in the format of git-fast-import(1)."""
    stream.write(b"commit refs/heads/%b\ncommitter chidori <> 0 +0000\ndata 0\n" % name)
    for file in files:
        content = unescape(contents.of(file))
        stream.write(b"M %b inline %b\ndata %d\n" % (_git_mode(file), _quoted(file.path), len(content)))
        stream.writelines((content, b"\n"))


def _git_mode(file: File) -> bytes:
    if file.kind == FILE_KIND_LINK:
        return b"120000"
    return b"100755" if file.mode & 0o100 else b"100644"


def _quoted(path: str) -> bytes:
    return b'"%b"' % re.sub(rb"[^\w./-]", lambda found: b"\\%03o" % ord(found[0]), file_names.to_bytes(path))
