"""Completes shortened run ids. The daemon's other requests take only exact ids."""

import re

import grpc

from chidori_proto.v1.runs_pb2 import CompleteIdRequest
from chidorictl.remote import remote

_SHORTENED = re.compile(r"[0-9a-f]{4,11}")
_GENERATED = re.compile(r"[0-9a-f]{12}")


def complete(typed: str) -> str:
    """Return the generated id that starts with `typed`. Any other id, such as one given with `--id`, stays as it is."""
    if not _SHORTENED.fullmatch(typed):
        return typed
    try:
        return remote().runs.CompleteId(CompleteIdRequest(prefix=typed)).run_id
    except grpc.RpcError as error:
        if error.code() is grpc.StatusCode.PERMISSION_DENIED:  # A token that may not list runs can still name one.
            return typed
        raise


def may_shorten(typed: str, run_id: str) -> bool:
    """Return whether `typed` is short for `run_id`, judging only by their form, as in a folder of fixtures."""
    return bool(_SHORTENED.fullmatch(typed) and _GENERATED.fullmatch(run_id)) and run_id.startswith(typed)
