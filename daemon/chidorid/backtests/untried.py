"""The code that a case has not run, because a step or a tool took its record. An edit in it goes unnoticed."""

from dataclasses import dataclass

from chidori_common.views import wording
from chidori_journal.model.entries import RUN_BY_AGENT
from chidorid.runs.backtesting.index import Recorded, calls_of
from chidorid.runs.backtesting.recordings import keeps_recorded_model
from chidorid.runs.run import Run

_MOST_NAMES, _NAME_CHARACTERS = 20, 60


@dataclass(frozen=True, slots=True)
class Untried:
    """`prompts` has each recorded model call inside that code, with the name of the step or tool that made it."""

    names: list[str]
    prompts: dict[Recorded, str]

    @staticmethod
    def of(old: Run, new: Run) -> "Untried":
        recorded, made = {each.seq: each for each in calls_of(old)}, calls_of(new)
        repeated = {each.record.begin.origin_seq for each in made}
        names, prompts = set[str](), dict[Recorded, str]()
        for call in (each for each in made if each.function in RUN_BY_AGENT and each.has_outcome and each.end.reused):
            if taken := recorded.get(call.record.begin.origin_seq):
                names.add(name := f"{call.function} {call.name[:_NAME_CHARACTERS]}")
                inner = (recorded.get(each.seq) for each in taken.records_inside() if each.seq not in repeated)
                prompts |= {each: name for each in inner if each and each.function == "prompt" and each.has_outcome}
        return Untried(sorted(names)[:_MOST_NAMES], prompts)

    def missed_by(self, model: str) -> str:
        """Say which calls the backtest's `--model` has not reached, if there are any."""
        names = [name for prompt, name in self.prompts.items() if not keeps_recorded_model(prompt, model)]
        inside = ", ".join(sorted(set(names)))
        return f"{wording.count(len(names), 'model call')} inside {inside} did not go to {model}" if names else ""
