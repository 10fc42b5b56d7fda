"""The stored form of backtests: rows of the table `notes`, and runs with a label.

Nothing that a run has said is in a row. A case's result is in the state of its run, and so is deleted with that.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import orjson

from chidori_common.views.backtests import Backtest, Case
from chidori_journal.errors import Damaged, NotFound
from chidori_journal.model.facts import RunPolicy
from chidori_journal.model.filters import RunFilter
from chidori_journal.model.spend import total_spend
from chidori_journal.model.state import RunState
from chidori_journal.storage.store import StoreReader
from chidori_proto.v1.backtests_pb2 import StartBacktestRequest
from chidorid.persistence.committer import Committer
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.run import Run

# Each run of a backtest has these labels. Their values are the ids of the backtest and of the recorded run.
BACKTEST_LABEL, SOURCE_LABEL = "chidori.backtest", "chidori.backtest.of"

_BACKTEST, _REQUEST, _RULES, _CASE = b"backtest/", b"backtest-request/", b"backtest-rules/", b"backtest-case/"


@dataclass(frozen=True, slots=True)
class Request:
    """What an unfinished backtest was asked. The message names its runs by their ids, and has no variable's value."""

    message: StartBacktestRequest
    rules: RunPolicy | None


class StoredBacktests:
    """Reads and writes backtests. A write commits with the present turn of the event loop."""

    def __init__(self, store: StoreReader, tables: KeyValueTables, committer: Committer) -> None:
        self._store = store
        self._tables = tables
        self._committer = committer

    def find(self, backtest_id: str) -> Backtest:
        stored = self._tables.get("notes", _BACKTEST + backtest_id[:200].encode())
        if stored is None:
            raise NotFound(f"no backtest {backtest_id[:200]!r}; `chidorictl backtests` lists them")
        backtest: Backtest = orjson.loads(stored)
        return backtest

    def all(self) -> list[Backtest]:
        found: Iterator[Backtest] = map(orjson.loads, self._tables.under("notes", _BACKTEST).values())
        return sorted(found, key=lambda each: -each["created_at_ms"])

    def request(self, backtest_id: str) -> Request:
        message, rules = (self._tables.get("notes", row + backtest_id.encode()) for row in (_REQUEST, _RULES))
        return Request(
            StartBacktestRequest.FromString(message or b""), RunPolicy(*orjson.loads(rules)) if rules else None
        )

    def add(self, backtest: Backtest, request: Request) -> None:
        key = backtest["id"].encode()
        self._tables.put("notes", _REQUEST + key, request.message.SerializeToString())
        if rules := request.rules:
            self._tables.put("notes", _RULES + key, orjson.dumps([rules.profile, rules.policy_name, rules.policy]))
        self.save(backtest)

    def save(self, backtest: Backtest) -> None:
        key = backtest["id"].encode()
        self._tables.put("notes", _BACKTEST + key, orjson.dumps(backtest))
        if backtest["status"] != "running":
            self._tables.put("notes", _REQUEST + key, None)
            self._tables.put("notes", _RULES + key, None)

    def add_case(self, backtest_id: str, run: Run, case: Case) -> None:
        """Count a finished case, whose result the state of `run` has."""
        backtest = self.find(backtest_id)
        self._tables.put("notes", _case_key(backtest_id, backtest["finished_cases"]), run.id.encode())
        backtest["finished_cases"] += 1
        backtest["cost_usd"] += case["cost_usd"]
        backtest["verdicts"][case["verdict"]] += 1
        self.save(backtest)

    def case_run_ids(self, backtest_id: str, numbers: range) -> list[str]:
        """Return the ids of the runs of finished cases, which are numbered in the order in which they finished."""
        return [
            row.decode() for number in numbers if (row := self._tables.get("notes", _case_key(backtest_id, number)))
        ]

    def cases(self, backtest_id: str, numbers: range) -> list[Case]:
        states = map(self._store.run, self.case_run_ids(backtest_id, numbers))
        roles = (state.relations.backtest for state in states if state)
        return [orjson.loads(role.result) for role in roles if role and role.result]

    def runs(self, labels: Mapping[str, str], limit: int | None = None) -> Iterator[RunState]:
        """Yield the stored runs of backtests that have these labels, newest first, without their children."""
        for number in self._store.find_runs(RunFilter(labels, with_children=True), before=2**62, limit=limit):
            with suppress(NotFound, Damaged):
                state = self._store.run_by_number(number)
                if state.relations.backtest and state.relations.parent is None:
                    yield state

    def paid_usd(self, labels: Mapping[str, str]) -> float:
        spent = (total_spend(each.spending.spend, each.spending.spend_below) for each in self.runs(labels))
        return sum((spend.cost_usd for by_model in spent for spend in by_model.values()), 0.0)

    def forget_deleted(self) -> None:
        """Remove the finished backtests of which no run is left."""
        for backtest in self.all():
            wanted = RunFilter({BACKTEST_LABEL: backtest["id"]}, with_children=True)
            if backtest["status"] != "running" and not self._store.find_runs(wanted, before=2**62, limit=1):
                self._tables.put("notes", _BACKTEST + backtest["id"].encode(), None)
                for number in range(backtest["finished_cases"]):
                    self._tables.put("notes", _case_key(backtest["id"], number), None)

    async def synced(self) -> None:
        await self._committer.synced()


def _case_key(backtest_id: str, number: int) -> bytes:
    return _CASE + f"{backtest_id}/{number}".encode()
