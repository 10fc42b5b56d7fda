"""A run's source, as content-addressed trees and commits. Both are blobs, named by their digest."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import orjson

from chidori_journal.errors import Invalid
from chidori_journal.model.values import digest

MAX_SOURCE_BYTES = 64 * 2**20

Event = Literal["run_start", "resume_source_change", "upgrade", "branch_fork", "branch_resume", "branch_rerun"]


@dataclass(frozen=True, slots=True)
class Tree:
    """The files of one version of an agent, and which of them is run."""

    entry: str
    files: dict[str, str]  # path to blob id

    @classmethod
    def of(cls, entry: str, contents: Mapping[str, bytes]) -> Self:
        for path in contents:
            if "\0" in path or {"", ".", ".."} & set(path.split("/")):
                raise Invalid(f"the source path {path!r} must be relative, with no empty, '.' or '..' part")
        if entry not in contents:
            raise Invalid(f"the source has no file for its entry {entry!r}")
        if sum(map(len, contents.values())) > MAX_SOURCE_BYTES:
            raise Invalid(f"the source is over the limit of {MAX_SOURCE_BYTES:,} bytes")
        return cls(entry, {path: digest(contents[path]) for path in sorted(contents)})

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(**orjson.loads(data))

    def encode(self) -> bytes:
        return orjson.dumps(self)

    def changed_paths(self, other: "Tree") -> list[str]:
        return sorted(p for p in self.files | other.files if self.files.get(p) != other.files.get(p))


@dataclass(frozen=True, slots=True)
class Source:
    """A tree with its contents, on its way into the store."""

    tree: Tree
    contents: Mapping[str, bytes]

    @classmethod
    def of(cls, entry: str, contents: Mapping[str, bytes]) -> Self:
        return cls(Tree.of(entry, contents), dict(contents))

    @property
    def id(self) -> str:
        return digest(self.tree.encode())


@dataclass(frozen=True, slots=True)
class Commit:
    """One step in the history of a run's source. It holds no time, so the same history gives the same id."""

    tree: str
    parents: list[str]
    event: Event
    records: int  # how many records the run had when this commit took effect

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(**orjson.loads(data))

    def encode(self) -> bytes:
        return orjson.dumps(self)
