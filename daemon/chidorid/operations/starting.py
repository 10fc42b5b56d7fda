"""Reading a request to start or to take a run."""

import os
import re
from collections.abc import Sequence

from chidori_journal.errors import Forbidden, Invalid
from chidori_journal.model import values
from chidori_journal.model.files import File, Manifest, normal_path
from chidori_journal.model.leases import Owner
from chidori_journal.model.state import Workplace
from chidori_journal.storage.store import Store
from chidori_proto.v1 import common_pb2
from chidori_proto.v1 import runs_pb2 as pb
from chidorid.runs import commands, processes, terms, wire

NAME_CHARACTERS = 256
_WORKSPACE_FILES = 100_000


def start_of(request: pb.StartRequest, store: Store, *, by_operator: bool) -> commands.Start:
    is_launched = not request.HasField("attach") and not request.queue
    if request.queue and (not request.agent or request.HasField("attach") or request.HasField("source")):
        raise Invalid("a run is queued by its agent's name, with no source and no attach")
    if is_launched and not by_operator:
        raise Forbidden("only an operator's token may have the daemon launch code")
    source = wire.source_in(request.source) if request.HasField("source") else None
    launch = None
    if request.HasField("launch") and source:
        launch = wire.launch_in(request.launch, source) if by_operator else None
    elif is_launched:
        raise Invalid("give a source and a launch for the daemon to start, or attach to run the agent yourself")
    if any("\0" in argument for argument in request.arguments):
        raise Invalid("an argument cannot hold a NUL")
    if len(request.model) > NAME_CHARACTERS:
        raise Invalid(f"the model's name is over the limit of {NAME_CHARACTERS} characters")
    return commands.Start(
        id=request.id,
        agent=(request.agent or request.source.entry)[:NAME_CHARACTERS],
        input=values.mend(request.input),
        model=request.model,
        source=source,
        launch=launch,
        launched=is_launched,
        attached=request.HasField("attach"),
        retry_failed=request.retry_failed,
        arguments=tuple(request.arguments),
        traceparent=request.traceparent[:NAME_CHARACTERS],
        served=request.queue,
        version=request.version[:NAME_CHARACTERS],
        caller_variables=tuple(request.caller_variables),
        workspace=_manifest_of(request.workspace, store) if request.workspace else None,
        terms=terms.amended(terms.LAUNCHED if is_launched else terms.ATTACHED, request.terms, by_operator=by_operator),
        must_isolate=not by_operator,
        env={name: request.env[name] for name in (launch.env_names if launch else ()) if name in request.env},
    )


def _manifest_of(files: Sequence[common_pb2.File], store: Store) -> Manifest:
    if len(files) > _WORKSPACE_FILES:
        raise Invalid(f"a workspace starts with {_WORKSPACE_FILES:,} files at most; leave some out")
    manifest = Manifest()
    for file in files:
        path = normal_path(file.path)
        if obstacle := manifest.obstacle(path):
            raise Invalid(f"the workspace cannot hold {file.path!r}: {obstacle}")
        if not re.fullmatch("[0-9a-f]{40}", file.id) or not store.has_blob(file.id):
            raise Invalid(f"the content of {file.path} is not in the store; send it with Upload first")
        manifest.put(path, File(file.id, file.size))
    return manifest


def workplace_of(owner: pb.Owner) -> Workplace | None:
    is_here = owner_of(owner).started_at and os.path.isabs(owner.working_folder)
    return Workplace(owner.working_folder, owner.python) if is_here else None


def owner_of(owner: pb.Owner) -> Owner:
    return processes.owner_of(owner.pid, owner.host[:NAME_CHARACTERS] or "an unnamed host")
