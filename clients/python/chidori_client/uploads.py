"""Filling a new run's workspace from a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from chidori_client.errors import InvalidCall
from chidori_proto.capture import is_secret_name
from chidori_proto.v1.common_pb2 import File
from chidori_proto.v1.runs_pb2 import UploadRequest, UploadResponse

_MAX_FILES = 100_000
_MAX_FILE_BYTES = 128 * 2**20
_MAX_TOTAL_BYTES = 2 * 2**30
_BATCH_BYTES = 2 * 2**20  # Other runs' commits wait for a batch.


class Upload:
    """Send each of `requests`, and hand its answer to `stored`. Then `files` is the workspace."""

    def __init__(self, folder: Path) -> None:
        self.files: list[File] = []
        self.left_out: list[str] = []
        self._folder = folder
        self._stored = 0
        self._bytes = 0
        try:
            self._walk("")
        except OSError as error:
            raise InvalidCall(f"cannot fill the workspace from {error.filename}: {error.strerror}") from None

    def requests(self) -> Iterator[UploadRequest]:
        request, size = UploadRequest(), 0
        for file in self.files:
            try:
                content = (self._folder / file.path).read_bytes()
            except OSError as error:
                raise InvalidCall(f"cannot read {error.filename}: {error.strerror}") from None
            if size and size + len(content) > _BATCH_BYTES:
                yield request
                request, size = UploadRequest(), 0
            request.contents.append(content)
            file.size, size = len(content), size + len(content)
        yield request

    def stored(self, response: UploadResponse) -> None:
        for blob_id in response.ids:
            self.files[self._stored].id = blob_id
            self._stored += 1

    def _walk(self, prefix: str) -> None:
        for entry in sorted(os.scandir(self._folder / prefix), key=lambda entry: entry.name):
            path = prefix + entry.name
            # A link could lead out of the folder.
            if entry.name == ".git" or is_secret_name(path) or entry.is_symlink():
                self.left_out.append(path)
            elif entry.is_dir():
                self._walk(f"{path}/")
            elif entry.is_file():
                self._add(path, entry.stat().st_size)
            else:
                self.left_out.append(path)

    def _add(self, path: str, size: int) -> None:
        self._bytes += size
        if size > _MAX_FILE_BYTES or self._bytes > _MAX_TOTAL_BYTES or len(self.files) == _MAX_FILES:
            raise InvalidCall(
                f"{path} takes the workspace past a limit (128 MiB a file, 2 GiB and {_MAX_FILES:,} files in all); "
                "give a smaller folder"
            )
        try:
            self.files.append(File(path=path))
        except ValueError:
            raise InvalidCall(f"the name {path!r} is not UTF-8; rename it") from None
