"""Completes shortened run ids, and suggests ids to a shell. The daemon's other requests take only exact ids."""

import re
import time
from contextlib import suppress

import grpc

from chidori_client.errors import ChidoriError
from chidori_client.tooling import Daemon, channels
from chidori_common.views import wording
from chidori_proto.v1.runs_pb2 import CompleteIdRequest, ListRequest
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from chidorictl.remote import remote

_SHORTENED = re.compile(r"[0-9a-f]{4,11}")
_GENERATED = re.compile(r"[0-9a-f]{12}")

_FOR_A_PERSON = ("answer", "approve", "deny", "resolve")
_SUGGESTED_RUNS = 1000
_SUGGEST_TIMEOUT_S = 1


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


def suggest(command: str, typed: str) -> dict[str, str]:
    """Return the ids of the newest runs that this command could take, each with the run's status and agent.

    This starts no daemon. If none is running, or it refuses or is slow, the result is what has arrived by then.
    """
    found: dict[str, str] = {}
    request = ListRequest(
        page_size=_SUGGESTED_RUNS,
        waiting_for_person=command in _FOR_A_PERSON,
        with_children="-op" in typed,  # This follows the parent's id in a child's.
    )
    deadline = time.monotonic() + _SUGGEST_TIMEOUT_S
    with suppress(grpc.RpcError, ChidoriError, OSError):
        daemon = Daemon()
        if not (address := daemon.named_address or ((own := daemon.find()) and own.address)):
            return found
        runs = RunsStub(channels.blocking(address, daemon.token()))
        while len(found) < _SUGGESTED_RUNS:
            page = runs.List(request, timeout=deadline - time.monotonic())
            found |= {run.id: f"{wording.status(run)}, {run.agent}" for run in page.runs}
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
    return found


def may_shorten(typed: str, run_id: str) -> bool:
    """Return whether `typed` is short for `run_id`, judging only by their form, as in a folder of fixtures."""
    return bool(_SHORTENED.fullmatch(typed) and _GENERATED.fullmatch(run_id)) and run_id.startswith(typed)
