"""Argument types that several groups of operations share."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from chidori_journal.model.facts import Workplace
from chidori_journal.model.leases import Owner
from chidori_proto.v1 import common_pb2
from chidorid.launching import processes
from chidorid.operations.access import Principal

MAX_NAME_CHARACTERS = 256


@dataclass(frozen=True, slots=True)
class RunOptions:
    """The settings that a caller gives when it starts a run, or makes one continue."""

    # Changes to the run policy. A field that is unset stays as it is, or takes its default in a new run.
    policy: common_pb2.Terms = field(default_factory=common_pb2.Terms)
    # The values of the agent's environment variables. They are kept in memory only.
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The names of the provider variables that the caller has, so that an error can say that the daemon lacks one.
    caller_variables: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class WaitRef:
    """Names the question, approval or call in doubt that a person is responding to. 0 means not given."""

    seq: int = 0
    occurrence: int = 0
    since_ms: int = 0


@dataclass(frozen=True, slots=True)
class CallerProcess:
    """A process of the caller's that will hold a lease, as the caller describes it."""

    host: str = ""
    pid: int = 0
    working_folder: str = ""
    python: str = ""

    def as_owner(self) -> Owner:
        return processes.owner_of(self.pid, self.host[:MAX_NAME_CHARACTERS] or "an unnamed host")

    def workplace(self, caller: Principal) -> Workplace | None:
        """Where the daemon may launch the children of this process's runs.

        The daemon reads files from that folder, so only an operator's process on the daemon's own host has one.
        """
        is_local = caller.is_operator and self.as_owner().started_at
        if is_local and os.path.isabs(self.working_folder):
            return Workplace(self.working_folder, self.python)
        return None
