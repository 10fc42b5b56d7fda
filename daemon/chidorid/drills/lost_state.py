"""The search for steps that change something which a resume then lacks."""

import asyncio

from chidori_journal.replay.ledger import Record
from chidorid.drills.calls import CallNames
from chidorid.drills.faults import Fault, describe_result
from chidorid.drills.positions import Positions
from chidorid.drills.resuming import Attempt, Resumer
from chidorid.drills.symptoms import Symptom, symptoms

# A step may differ by chance. One that tosses a coin gets through this many more rounds once in 2,000 times.
_ROUNDS_FOR_A_STEP = 5


class LostStateSearch:
    """Resumes the agent after its steps. The first resume that has a symptom is the one after the step at fault.

    Each resume is named by how many steps it replays.
    """

    def __init__(self, resumer: Resumer, positions: Positions, names: CallNames) -> None:
        self.controls: list[Attempt] = []
        self.tried: dict[int, Attempt] = {}
        self._resumer = resumer
        self._positions = positions
        self._names = names
        self._confirmed: set[Symptom] = set()

    async def add_control(self) -> Attempt:
        self.controls.append(await self._resume(0))
        return self.controls[-1]

    async def search(self, sample: list[int], replay: Attempt) -> list[Fault]:
        """Try the resumes in `sample`. `replay` is the resume that ran no step, and the first control has passed."""
        attempts = await asyncio.gather(*map(self._resume, sample))
        self.tried = {0: self.controls[0], **dict(zip(sample, attempts, strict=True))}
        self.tried[len(self._positions.steps)] = replay
        faults: dict[int, Fault] = {}
        for replayed in sorted(self.tried)[1:]:
            new = await self._new_symptoms(replayed)
            if failed := next((each for each in self.controls if not each.passed), None):
                return [*faults.values(), Fault("unrepeatable", failed)]
            for symptom in new:
                self._confirmed.add(symptom)
                first = await self._first_with(symptom, replayed)
                faults.setdefault(first, self._fault(symptom, first))
            if not new and not self.tried[replayed].passed and not self.diverges(replayed):
                return [*faults.values(), Fault("unrepeatable", self.tried[replayed])]
        return list(faults.values())

    async def step_behind(self, replay: Attempt) -> Record:
        """Return a step that makes the difference between the first control and `replay`, both of which diverge."""
        differs, is_alike = 0, len(self._positions.steps)
        while is_alike - differs > 1:
            middle = (differs + is_alike) // 2
            attempt = await self._resume(middle)
            differs, is_alike = (differs, middle) if attempt.ended_like(replay) else (middle, is_alike)
        return self._positions.steps[is_alike - 1]

    def diverges(self, replayed: int) -> bool:
        return not self._confirmed.isdisjoint(self._symptoms([self.tried[replayed]]))

    async def _new_symptoms(self, replayed: int) -> list[Symptom]:
        """Return the symptoms of a resume that no earlier one had, and that are still there when it is repeated.

        Controls and resumes take turns, so that a step which reads a slow clock cannot seem to depend on the crash.
        """
        resumes = [self.tried[replayed]]

        def new() -> list[Symptom]:
            return [each for each in self._symptoms(resumes) if each not in self._confirmed]

        while (found := new()) and len(resumes) <= (_ROUNDS_FOR_A_STEP if found[0].is_in_step else 1):
            await self.add_control()
            if new():
                resumes.append(await self._resume(replayed))
        return found

    async def _first_with(self, symptom: Symptom, replayed: int) -> int:
        """Return the first resume that has a symptom. It may be one that the sample has left out."""
        without = max(each for each in self.tried if each < replayed)
        while replayed - without > 1:
            middle = (without + replayed) // 2
            self.tried[middle] = await self._resume(middle)
            has_it = symptom in self._symptoms([self.tried[middle]])
            without, replayed = (without, middle) if has_it else (middle, replayed)
        return replayed

    def _fault(self, symptom: Symptom, replayed: int) -> Fault:
        attempt, culprit, words = self.tried[replayed], self._positions.steps[replayed - 1], ""
        if later := self._symptoms([attempt]).get(symptom):
            now, usually = (describe_result(each.steps[later.seq]) for each in (attempt, self.controls[0]))
            words = f"{self._names.in_words(later)} then {now}\nwith no crash, it {usually}"
        return Fault("lost_state", attempt, culprit, culprit.begin.site, words)

    def _symptoms(self, resumes: list[Attempt]) -> dict[Symptom, Record | None]:
        return symptoms(self.controls, resumes, self._positions.steps)

    async def _resume(self, replayed: int) -> Attempt:
        return await self._resumer.resume(self._positions.reruns(replayed))
