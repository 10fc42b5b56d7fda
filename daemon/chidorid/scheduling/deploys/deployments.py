"""The agents that the daemon has stored by name."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from chidori_journal.errors import Damaged, NotFound
from chidori_proto.v1 import deploys_pb2 as pb
from chidori_proto.v1.common_pb2 import Terms
from chidori_proto.v1.runs_pb2 import StartRequest
from chidorid import wire
from chidorid.launching.programs import Program
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.ids import MAX_ID_CHARACTERS
from chidorid.runs.resources.environments import Environments

# The request holds the agent's whole source, so no pruning can take that away. A list reads only the summaries.
_SUMMARY, _REQUEST = b"summary/", b"request/"


@dataclass(frozen=True, slots=True)
class DeployedAgent:
    """What a deployment gives each of its runs."""

    program: Program
    terms: Terms
    model: str
    queue: str
    real_clock: bool
    env: Mapping[str, str] = field(repr=False)


class Deployments:
    """Keeps the table `deployments`. Both rows of an agent hold a protocol message, whose encoding never changes."""

    def __init__(self, tables: KeyValueTables, environments: Environments) -> None:
        self._tables = tables
        self._environments = environments
        self._env: dict[str, Mapping[str, str]] = {}  # These values may be secret, so they are never stored.

    def find(self, name: str) -> DeployedAgent | None:
        stored = self._row(_REQUEST, name)
        if stored is None:
            return None
        request = StartRequest.FromString(stored)
        source = wire.source_in(request.source)
        program = Program(source, replace(wire.launch_in(request.launch, source), deployment=name))
        return DeployedAgent(
            program, request.terms, request.model, request.queue_name, request.real_clock, self.env_of(name)
        )

    def env_of(self, name: str) -> dict[str, str]:
        """Return the values of an agent's variables. After a restart, those are the daemon's own."""
        stored = self._row(_SUMMARY, name)
        return self._values(pb.Deployment.FromString(stored)) if stored else {}

    def views(self) -> list[pb.Deployment]:
        return [self._view(stored) for _, stored in sorted(self._tables.under("deployments", _SUMMARY).items())]

    def put(self, summary: pb.Deployment, request: StartRequest, env: Mapping[str, str]) -> tuple[pb.Deployment, bool]:
        """Store an agent with the next commit. Return its view, and whether it differs from the one stored before."""
        name, encoded = summary.name, request.SerializeToString(deterministic=True)
        self._env[name] = {each: env[each] for each in summary.env_names if each in env}
        with suppress(Damaged):  # Deploying again is the cure for damage.
            if self._row(_REQUEST, name) == encoded and (stored := self._row(_SUMMARY, name)):
                return self._view(stored), False
        self._tables.put("deployments", _REQUEST + name.encode(), encoded)
        self._tables.put("deployments", _SUMMARY + name.encode(), stored := summary.SerializeToString())
        return self._view(stored), True

    def remove(self, name: str) -> None:
        with suppress(Damaged):
            if self._row(_SUMMARY, name) is None:
                raise NotFound(f"no agent {name[:80]!r} is deployed; `chidorictl deployments` lists those that are")
        self._env.pop(name, None)
        for row in (_SUMMARY, _REQUEST):
            self._tables.put("deployments", row + name.encode(), None)

    def _row(self, kind: bytes, name: str) -> bytes | None:
        key = name.encode()
        return self._tables.get("deployments", kind + key) if len(key) <= MAX_ID_CHARACTERS else None

    def _values(self, summary: pb.Deployment) -> dict[str, str]:
        return {**self._environments.of_daemon(summary.env_names), **self._env.get(summary.name, {})}

    def _view(self, stored: bytes) -> pb.Deployment:
        view = pb.Deployment.FromString(stored)
        values = self._values(view)
        view.missing_env_names.extend(name for name in view.env_names if name not in values)
        return view
