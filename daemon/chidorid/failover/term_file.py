"""The file in which a daemon notes its latest term. The guard reads it too, so this module imports little."""

from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Term:
    """`adopted` is the id of the term before, if this one has taken over its agents and its caches."""

    id: str = ""
    machine: str = ""
    adopted: str = ""

    @staticmethod
    def read(file: Path) -> "Term":
        with suppress(OSError, ValueError):
            return Term(*file.read_text().split()[:3])
        return Term()

    def write(self, file: Path) -> None:
        draft = file.with_suffix(".new")
        draft.write_text(" ".join(astuple(self)))
        draft.replace(file)
