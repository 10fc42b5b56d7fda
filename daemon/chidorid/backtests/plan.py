"""What a backtest has been asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from chidori_journal.model.facts import HostFolder, RunPolicy
from chidori_journal.model.files import File
from chidorid.launching.programs import Program

DEFAULT_JOBS, MOST_JOBS = 4, 256
DEFAULT_TIMEOUT_S = 3600


@dataclass(frozen=True, slots=True)
class Plan:
    """The fields of `StartBacktestRequest`, which describes them. `files` are the project of a run of `exec`."""

    program: Program
    files: Sequence[tuple[str, File]] | None
    checkout: HostFolder | None
    isolate: bool
    model: str
    rerun_steps: tuple[str, ...]
    caller_variables: tuple[str, ...]
    budget_usd: float | None
    has_baseline: bool
    baseline: Program | None
    scorer: Program | None
    stubs: Program | None
    jobs: int
    timeout_s: int

    @property
    def programs(self) -> list[Program]:
        return list(filter(None, (self.program, self.baseline, self.scorer, self.stubs)))


@dataclass(frozen=True, slots=True)
class Execution:
    """A plan that is being carried out. `rules` replace each recorded run's policy, and `env` is never stored."""

    id: str
    plan: Plan
    rules: RunPolicy | None
    env: dict[str, str] = field(repr=False)
