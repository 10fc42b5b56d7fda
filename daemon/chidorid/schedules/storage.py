"""The stored form of schedules. Both rows of a schedule hold a protocol message, whose encoding never changes."""

from collections.abc import Mapping

from chidori_journal.model import labels
from chidori_journal.storage.operations import PutKeys
from chidori_journal.storage.store import StoreReader
from chidori_proto.v1 import schedules_pb2 as pb
from chidori_proto.v1.runs_pb2 import StartRequest
from chidorid.persistence.committer import Committer

# The request has a row of its own because it holds the agent's source, which must not be written again at each tick.
_SCHEDULE, _REQUEST = b"schedule/", b"request/"

NAME_LABEL = "schedule"  # Each run of a schedule has this label, with the schedule's name as its value.


def exists(store: StoreReader, name: str) -> bool:
    return store.get_key("schedules", _SCHEDULE + name.encode()) is not None


def names_with_labels(store: StoreReader, wanted: Mapping[str, str]) -> list[str]:
    """Return the schedules that were added with all of these labels.

    `NAME_LABEL` does not count, so that deleting a schedule's runs by that label leaves the schedule.
    """
    if not wanted or NAME_LABEL in wanted:
        return []
    return [
        key.removeprefix(_REQUEST).decode()
        for key, value in store.scan_keys("schedules", _REQUEST)
        if labels.includes(dict(StartRequest.FromString(value).labels), wanted)
    ]


def all_labels(store: StoreReader) -> list[dict[str, str]]:
    return [dict(StartRequest.FromString(value).labels) for _, value in store.scan_keys("schedules", _REQUEST)]


def removal_of(name: str) -> PutKeys:
    return PutKeys([("schedules", row + name.encode(), None) for row in (_SCHEDULE, _REQUEST)])


class StoredSchedules:
    """Reads and writes the table `schedules`. A write has reached the disk when it returns."""

    def __init__(self, store: StoreReader, committer: Committer) -> None:
        self._store = store
        self._committer = committer

    def all(self) -> list[pb.Schedule]:
        return [pb.Schedule.FromString(value) for _, value in self._store.scan_keys("schedules", _SCHEDULE)]

    def request(self, name: str) -> StartRequest:
        return StartRequest.FromString(self._store.get_key("schedules", _REQUEST + name.encode()) or b"")

    async def save(self, schedule: pb.Schedule, request: StartRequest | None = None) -> None:
        name = schedule.spec.name.encode()
        rows = {_SCHEDULE + name: schedule.SerializeToString()}
        if request:
            rows[_REQUEST + name] = request.SerializeToString()
        await self._committer.commit(PutKeys([("schedules", key, value) for key, value in rows.items()]))

    async def remove(self, name: str) -> None:
        await self._committer.commit(removal_of(name))
