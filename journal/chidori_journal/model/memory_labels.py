"""The labels under which a shared value of `memory` was written. They outlast the run, so that an erasure finds it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import orjson


@dataclass(frozen=True, slots=True)
class MemoryLabels:
    """The labels of one value. Its field names are a stored format."""

    writer: int  # This is the number of the run that wrote the value last.
    labels: dict[str, str]
    # Runs that disagree on these labels have updated the value, as all customers do to a total. It belongs to none.
    mixed: tuple[str, ...] = ()

    def updated_by(self, writer: int, labels: Mapping[str, str]) -> "MemoryLabels":
        """A value that is computed from the old one keeps the old one's labels too, unless they disagree."""
        mixed = {*self.mixed, *(key for key, value in labels.items() if self.labels.get(key, value) != value)}
        agreed = {key: value for key, value in {**self.labels, **labels}.items() if key not in mixed}
        return MemoryLabels(writer, agreed, tuple(sorted(mixed)))

    def with_late_labels(self, labels: Mapping[str, str]) -> "MemoryLabels":
        """Add labels that the writer got only after it wrote the value. None of the value's own is replaced."""
        late = {key: value for key, value in labels.items() if key not in self.mixed}
        return replace(self, labels=late | self.labels)

    def may_include(self, wanted: Mapping[str, str]) -> bool:
        """Whether a run with the wanted labels may have had a part in the value."""
        return all(key in self.mixed or self.labels.get(key) == value for key, value in wanted.items())

    def encode(self) -> bytes:
        return orjson.dumps(self)

    @staticmethod
    def decode(data: bytes) -> "MemoryLabels":
        stored = orjson.loads(data)
        return MemoryLabels(stored["writer"], stored["labels"], tuple(stored["mixed"]))
