"""What a live call of a fork or a backtest takes from another run."""

from dataclasses import dataclass

from chidorid.effects.base import Outcome
from chidorid.runs.gating.holds import Hold


@dataclass(frozen=True, slots=True)
class Counterpart:
    """The other run's record that a call stands for. If it has an outcome, the call takes that and does not run."""

    seq: int = 0
    outcome: Outcome | None = None
    deltas: bytes = b""
    other_model: bool = False  # The call goes to the run's model, whichever it names.
    hold: Hold | None = None  # It is too early to say.
