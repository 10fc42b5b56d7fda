"""Uploads a folder's files, to become the workspace of a new run."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from chidori_client._files.workspace_files import WorkspaceFiles
from chidori_client.errors import InvalidCall
from chidori_proto.v1.common_pb2 import File
from chidori_proto.v1.runs_pb2 import UploadRequest, UploadResponse

_BATCH_BYTES = 2 * 2**20  # Batches are small, since the commits of other runs wait while one is stored.


class Upload:
    """One upload, with no network I/O of its own.

    Send each of `requests`, and pass each response to `stored`. After that, `files` is the workspace.
    """

    def __init__(self, folder: Path, include: Iterable[str | Path] = ()) -> None:
        chosen = WorkspaceFiles(folder, include)
        self.files = [File(path=path) for path in chosen.paths]
        self.left_out = chosen.summary()
        self._folder = folder
        self._stored = 0

    def requests(self, env: Mapping[str, str] | None = None) -> Iterator[UploadRequest]:
        """Yield the files in batches. `env` has the run's variables, so that its credentials are not stored."""
        request, size = UploadRequest(env=env), 0
        for file in self.files:
            try:
                content = (self._folder / file.path).read_bytes()
            except OSError as error:
                raise InvalidCall(f"cannot read {error.filename}: {error.strerror}") from None
            if size and size + len(content) > _BATCH_BYTES:
                yield request
                request, size = UploadRequest(env=env), 0
            request.contents.append(content)
            file.size, size = len(content), size + len(content)
        yield request

    def stored(self, response: UploadResponse) -> None:
        for blob_id in response.ids:
            self.files[self._stored].id = blob_id
            self._stored += 1
