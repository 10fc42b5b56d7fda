"""A workspace's files as messages of the protocol."""

from chidori_journal.model.files import File
from chidori_proto.v1 import common_pb2, history_pb2
from chidorid.operations.views.file_history import Change

_KINDS = {
    "file": common_pb2.FILE_KIND_UNSPECIFIED,
    "link": common_pb2.FILE_KIND_LINK,
    "folder": common_pb2.FILE_KIND_FOLDER,
    "opaque": common_pb2.FILE_KIND_FOLDER,
}


def file_out(path: str, file: File) -> common_pb2.File:
    return common_pb2.File(
        path=path,
        id=file.blob,
        size=file.size,
        kind=_KINDS[file.kind],
        mode=file.permissions,
        modified_at_ns=file.modified_ns,
    )


def change_out(change: Change) -> history_pb2.FileChange:
    path, before, after = change
    return history_pb2.FileChange(
        before=file_out(path, before) if before else None, after=file_out(path, after) if after else None
    )
