"""Turning the journal's types into protocol messages (`_out`), and back (`_in`)."""

from dataclasses import replace

from chidori_common.capture import is_secret_name
from chidori_journal.errors import Invalid
from chidori_journal.model import values
from chidori_journal.model.divergence import Divergence
from chidori_journal.model.entries import Failure, Usage
from chidori_journal.model.facts import Launch
from chidori_journal.model.sources import Source
from chidori_journal.model.state import RunState
from chidori_proto.v1 import common_pb2, host_call_pb2, runs_pb2
from chidorid.matching.ignore import parse_rules
from chidorid.redaction.vault import Vault

_FAILURE_LIMITS = values.Limits(value_bytes=2**20)
_TEXT_CHARACTERS = 256 * 1024
_NAME_CHARACTERS = 1024


def failure_in(failure: common_pb2.Failure, vault: Vault) -> Failure:
    """Return a failure's stored form. It is recorded whatever its size, since refusing it would lose the call's end."""
    data = values.repair(failure.data) if failure.data else b""
    try:
        values.parse(data or b"null", "data", _FAILURE_LIMITS)
    except Invalid:
        data = b""
    name, site = failure.type[:_NAME_CHARACTERS], failure.site[:_NAME_CHARACTERS]
    stored = vault.conceal_failure(Failure(failure.message, name, data.decode(), failure.traceback, site))
    return replace(stored, message=stored.message[:_TEXT_CHARACTERS], traceback=stored.traceback[-_TEXT_CHARACTERS:])


def failure_out(failure: Failure | None) -> common_pb2.Failure | None:
    if failure is None:
        return None
    return common_pb2.Failure(
        message=failure.message,
        type=failure.type,
        data=failure.data.encode(),
        traceback=failure.traceback,
        site=failure.site,
    )


def source_in(source: common_pb2.Source) -> Source:
    return Source.of(source.entry, {path: data for path, data in source.files.items() if not is_secret_name(path)})


def launch_in(launch: runs_pb2.Launch, source: Source) -> Launch:
    parse_rules(launch.ignore_rules)  # A bad rule is refused now, and not when the run resumes.
    return Launch(
        source.tree.entry,
        launch.source_root,
        launch.working_folder,
        launch.python,
        (*launch.env_names,),
        ignore_rules=launch.ignore_rules,
        search_path=tuple(launch.search_path),
        needs=tuple(launch.needs),
    )


def source_out(source: Source) -> common_pb2.Source:
    return common_pb2.Source(entry=source.tree.entry, files=source.contents)


def usage_out(usage: Usage) -> common_pb2.TokenUsage:
    return common_pb2.TokenUsage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_creation_tokens=usage.cache_creation_tokens,
        cache_read_tokens=usage.cache_read_tokens,
    )


def divergence_out(divergence: Divergence) -> common_pb2.Divergence:
    return common_pb2.Divergence(
        kind=divergence.kind,
        seq=divergence.seq,
        summary=divergence.summary,
        path=divergence.difference.path,
        recorded=divergence.difference.recorded,
        issued=divergence.difference.issued,
        site=divergence.site,
        diff=divergence.difference.diff,
        hint=divergence.difference.hint,
    )


def closed(reason: common_pb2.Reason, message: str) -> host_call_pb2.Closed:
    return host_call_pb2.Closed(reason=reason, message=message)


def lease_lost(run_id: str, why: str) -> host_call_pb2.Closed:
    return closed(common_pb2.REASON_LEASE_LOST, f"the lease of run {run_id} is lost: {why}")


def parked(state: RunState) -> host_call_pb2.Closed:
    why = next((f": {wait.reason}" for wait in state.waiting.waits if wait.reason), "")
    return closed(common_pb2.REASON_PARKED, f"run {state.id} waits, and goes on in another process{why}")


def finished(output: bytes, failure: Failure | None) -> host_call_pb2.Closed:
    return host_call_pb2.Closed(
        reason=common_pb2.REASON_FINISHED,
        message="the run has finished",
        output=output,
        failure=failure_out(failure),
    )


def diverged(run_id: str, divergence: Divergence) -> host_call_pb2.Closed:
    message = f"run {run_id} diverged at seq {divergence.seq} ({divergence.kind}): {divergence.summary}"
    difference = divergence.difference
    details = (divergence.site, difference.path, *difference.diff.split("\n"), *difference.hint.split("\n"))
    message += "".join(f"\n  {line}" for line in details if line)
    return host_call_pb2.Closed(
        reason=common_pb2.REASON_DIVERGED, message=message, divergence=divergence_out(divergence)
    )
