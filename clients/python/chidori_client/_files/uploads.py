"""Uploads a folder's files, to become the workspace of a new run."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from chidori_client._files import git_folder
from chidori_client._files.workspace_files import WorkspaceFiles
from chidori_client.errors import InvalidCall
from chidori_common import file_names
from chidori_proto.v1.common_pb2 import FILE_KIND_FOLDER, FILE_KIND_LINK, File, HostFolder
from chidori_proto.v1.runs_pb2 import StartRequest, UploadRequest, UploadResponse

_BATCH_BYTES = 2 * 2**20  # Batches are small, since the commits of other runs wait while one is stored.
_MAX_IGNORED_FOLDERS = 64
_MAX_TIME_NS = 2**63 - 1


class Upload:
    """One upload, with no network I/O of its own.

    Send each of `requests`, and pass the responses to `stored` in the same order. Then `fill` the start request.
    `is_local` says that the daemon is on this host, so that commands can read the parts that are not uploaded.
    """

    def __init__(self, folder: Path, include: Iterable[str | Path] = (), *, is_local: bool) -> None:
        self._chosen = WorkspaceFiles(folder, include)
        self.left_out = self._chosen.summary()
        self._folder = folder.resolve()
        self._files: list[File] = []  # These have content, and are in the order in which it is sent.
        self._stored = 0
        self.host_folder: HostFolder | None = None
        self._git: git_folder.GitFolder | None = None
        if is_local and _is_utf8(str(self._folder)):
            self._share_host_folder()

    def requests(self, env: Mapping[str, str] | None = None) -> Iterator[UploadRequest]:
        """Yield the files in batches. `env` has the run's variables, so that its credentials are not stored."""
        request, size = UploadRequest(env=env), 0
        for file, content in self._contents():
            if size and size + len(content) > _BATCH_BYTES:
                yield request
                request, size = UploadRequest(env=env), 0
            request.contents.append(content)
            file.size, size = len(content), size + len(content)
            self._files.append(file)
        yield request

    def stored(self, response: UploadResponse) -> None:
        for blob_id in response.ids:
            self._files[self._stored].id = blob_id
            self._stored += 1

    def fill(self, request: StartRequest) -> None:
        request.workspace.extend(self._files)
        for path, mode in self._chosen.folders.items():
            request.workspace.add(path=_as_text(path), kind=FILE_KIND_FOLDER, mode=mode)
        if self._git:
            request.workspace.extend(File(path=path, kind=FILE_KIND_FOLDER) for path in git_folder.EMPTY_FOLDERS)
        if self.host_folder:
            request.host_folder.CopyFrom(self.host_folder)

    def _share_host_folder(self) -> None:
        ignored = list(filter(_is_utf8, self._chosen.readable_ignored_folders()))
        if len(ignored) > _MAX_IGNORED_FOLDERS:
            self.left_out += f"; commands see only {_MAX_IGNORED_FOLDERS} of the {len(ignored):,} git-ignored folders"
            del ignored[_MAX_IGNORED_FOLDERS:]
        self.host_folder = HostFolder(path=str(self._folder), ignored_folders=ignored)
        left_out = [path for paths in self._chosen.left_out.values() for path in paths]
        git = git_folder.build(self._folder, left_out, ignored)
        if git and _is_utf8(git.objects):
            self._git = git
            self.host_folder.git_objects = git.objects

    def _contents(self) -> Iterator[tuple[File, bytes]]:
        for path, status in self._chosen.files.items():
            modified_ns = status.st_mtime_ns if abs(status.st_mtime_ns) <= _MAX_TIME_NS else 0
            file, real_path = File(path=_as_text(path), modified_at_ns=modified_ns), f"{self._folder}/{path}"
            try:
                if stat.S_ISLNK(status.st_mode):
                    file.kind, content = FILE_KIND_LINK, os.readlink(os.fsencode(real_path))
                else:
                    file.mode, content = status.st_mode & 0o777, _read(real_path)
            except OSError as error:
                raise InvalidCall(f"cannot read {real_path}: {error.strerror}") from None
            yield file, content
        if self._git:
            yield from ((File(path=path), content) for path, content in self._git.files.items())


def _read(path: str) -> bytes:
    # The file may have been replaced by a link or a pipe since it was chosen.
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
        return file.read() or b""


def _as_text(path: str) -> str:
    return path if path.isascii() else file_names.to_text(os.fsencode(path))


def _is_utf8(path: str) -> bool:
    return "\0" not in _as_text(path)
