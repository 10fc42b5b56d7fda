"""All that an effect may know about the run that has called it. The `runs` layer implements these protocols."""

from collections.abc import Iterable, Mapping
from typing import Protocol

from chidori_common.redaction.placeholders import Rewriter
from chidori_journal.model.entries import Charge
from chidori_journal.model.files import File, Manifest
from chidori_journal.replay.ledger import Record
from chidorid.policy.rules import Subject, Verdict
from chidorid.rate_limits.demands import Demand


class Files(Protocol):
    """The run's workspace. A change commits together with the end of the call that made it."""

    @property
    def manifest(self) -> Manifest: ...

    def read(self, file: File) -> bytes: ...

    def write(self, seq: int, path: str, content: bytes) -> None: ...

    def delete(self, seq: int, path: str) -> None: ...


class Memory(Protocol):
    """The JSON values that outlive runs. A change commits together with the end of the call that made it."""

    def get(self, namespace: str, key: str) -> bytes | None: ...

    def keys(self, namespace: str, prefix: str = "") -> list[str]: ...

    def put(self, namespace: str, key: str, value: bytes | None, *, is_update: bool = False) -> None:
        """`is_update` says that the value was computed from the old one."""


class PolicyCheck(Protocol):
    """The run's policy, for an effect that learns only while it runs what it will touch, as after a redirect."""

    def decide(self, subject: Subject) -> Verdict: ...

    def names_host(self, subject: Subject) -> bool:
        """Whether a rule names this very host, rather than matching it with a wildcard."""

    def may_stop(self, target: str) -> bool:
        """Whether any call to this target could be denied or held."""

    def is_always_approved(self, target: str) -> bool: ...


class EffectContext(Protocol):
    """The run that has made a call, as far as the call's effect may see it."""

    @property
    def run_id(self) -> str: ...

    @property
    def model(self) -> str:
        """The model for a prompt that names none."""

    @property
    def caller_variables(self) -> tuple[str, ...]:
        """The names of the provider variables that were set where the run was started."""

    @property
    def value_limit_bytes(self) -> int: ...

    @property
    def files(self) -> Files: ...

    @property
    def own_folder(self) -> str:
        """The workspace folder to which a parent has restricted this run, or empty."""

    @property
    def memory(self) -> Memory: ...

    @property
    def policy(self) -> PolicyCheck: ...

    def change_labels(self, changes: Mapping[str, str | None]) -> None:
        """Set labels of the run, or remove those whose value is None. Raises `Invalid` if that breaks a limit."""

    def recorded_args(self, record: Record) -> bytes:
        """Return the stored args of one of the run's calls."""


class Meter(Protocol):
    """Returns what the attempt in flight has cost so far."""

    def __call__(self) -> Charge | None: ...


class Progress(Protocol):
    """What a task gets beside its args: its context, and ways to report before it ends."""

    @property
    def context(self) -> EffectContext: ...

    @property
    def seq(self) -> int: ...

    @property
    def raw_args(self) -> bytes:
        """The JSON of the call's args, with its secrets filled in."""

    @property
    def may_be_retried(self) -> bool:
        """Whether the call has a retry policy that allows another attempt after this one."""

    def request_ended(self, *, used_tokens: int | None = None, pause_s: float = 0) -> None:
        """Free the request's share of the shared limits. `pause_s` is the `Retry-After` of a 429."""

    async def wait_for_turn(self, demand: Demand) -> None:
        """Wait until the shared limits allow a further request. The call's first request has had its turn already."""

    def blanker(self, also: Iterable[str] = ()) -> Rewriter:
        """Return a rewriter that blanks the daemon's own secrets, and those in `also`, in a response."""

    def has_agents_secret(self, text: str) -> bool:
        """Whether `text` holds one of the secrets that the agent is known to have."""

    def delta(self, kind: str, text: str, /) -> None:
        """Stream a piece of the result to the agent and to watchers."""

    def charge_on_cancel(self, charge: Meter) -> None:
        """Say how to learn what the attempt in flight has used, should it be cut short."""

    async def attempt_failed(self, error: str, charge: Charge | None) -> None:
        """Record an attempt that will be tried again. Returns once that is on disk.

        If the budget does not cover another attempt, the task is cancelled instead, and its call is held.
        """
