"""Comparing what an agent writes in a verification with what it wrote when it was recorded."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import orjson

from chidori_journal.model.divergence import Divergence
from chidori_journal.model.entries import Failure
from chidori_journal.model.files import File, is_internal
from chidori_journal.model.values import digest
from chidori_journal.replay.divergence import first_difference
from chidorid.folders import collecting, git_ignore
from chidorid.folders.agent_copy import AgentCopy
from chidorid.folders.private_copy import Differences
from chidorid.folders.timeline import Timeline
from chidorid.matching import suggestions
from chidorid.matching.ignore import IgnoreRules
from chidorid.redaction.vault import Vault


class Comparer:
    """Stores nothing, and reports the first file that differs. Like `changes`, it leaves out what git would ignore."""

    def __init__(
        self,
        copy: AgentCopy,
        vault: Vault,
        read_blob: Callable[[str], bytes],
        ignored_folders: Sequence[str],
        tracked: Container[str],
        unseparated: Container[int],
        rules: IgnoreRules | None,
        diverged: Callable[[Divergence], None],
        lost: Callable[[str], None],
    ) -> None:
        """`tracked` has the paths that the run started with. Without `rules`, no file is compared.

        The steps with the seqs in `unseparated` were committed together with the agent's own changes before them.
        """
        self.lost = lost
        self._copy = copy
        self._vault = vault
        self._read_blob = read_blob
        self._ignored_folders = tuple(f"{folder}/" for folder in ignored_folders)
        self._tracked = tracked
        self._unseparated = unseparated
        self._rules = rules
        self._diverged = diverged

    def scanned(self, found: Differences) -> None:
        pass

    async def keep(self, changed: list[tuple[str, File, bytes]]) -> None:
        pass

    def check(self, entries: Mapping[str, File | None]) -> None:
        pass

    def commit(self, timeline: Timeline, seq: int) -> None:
        pass

    def mark_overlaps(self) -> None:
        pass

    def replaced(self, paths: list[str]) -> None:
        pass

    def failed(self, failure: Failure) -> None:
        self.lost(failure.message)

    def close(self) -> None:
        pass

    async def before_set(self, timeline: Timeline, version: int, seq: int, *, is_alone: bool) -> None:
        """Compare the agent's own changes now, since the recorded ones are about to take their place."""
        if seq in self._unseparated:
            return
        recorded = timeline.made_again_up_to(version)

        def accepted(path: str) -> list[File | None]:
            # The agent may write while its call is open, and so may be ahead of the record, or beside another call.
            later = [change.file for change in timeline.later_changes(path) if change.written_by == timeline.writer]
            reached = timeline.tree.entries.get(path)
            return [recorded.get(path, reached), *later, *([] if is_alone else [reached])]

        await self._compare(timeline, seq, {*recorded, *timeline.differences}, accepted)

    async def at_end(self, timeline: Timeline, version: int, seq: int) -> None:
        """Compare the folder with the tree that the run ended with."""
        recorded = timeline.made_again_up_to(version)
        paths = {*recorded, *timeline.differences}
        await self._compare(timeline, seq, paths, lambda path: [recorded.get(path, timeline.tree.entries.get(path))])

    async def _compare(
        self, timeline: Timeline, seq: int, paths: Iterable[str], accepted: Callable[[str], list[File | None]]
    ) -> None:
        shown = (path for path in paths if not is_internal(path) and not f"{path}/".startswith(self._ignored_folders))
        differing = {
            path: (accepted(path)[0], timeline.held(path))
            for path in sorted(shown)
            if _essence(timeline.held(path)) not in map(_essence, accepted(path))
        }
        if differing and self._rules:
            find = partial(self._first_difference, seq, differing, self._rules)
            if divergence := await self._copy.work(find):
                self._diverged(divergence)

    def _first_difference(
        self, seq: int, differing: dict[str, tuple[File | None, File | None]], rules: IgnoreRules
    ) -> Divergence | None:
        ignored_by_git = git_ignore.IgnoreRules(self._new_content).ignores
        for path, (recorded, new) in differing.items():
            if rules.ignores_file(path) or (path not in self._tracked and ignored_by_git(path)):
                continue
            if recorded and new and _kind(recorded) == _kind(new):
                content = self._new_content(path) if new.kind == "file" else self._link_target(path)
                was, now = (rules.masked_file(path, each) for each in (self._read_blob(recorded.blob), content))
                hint = suggestions.for_file(path, was, now) if was != now else ""
            else:
                was, now = (_kind(each).encode() or b"(no such file)" for each in (recorded, new))
                hint = suggestions.for_file(path, b"", b"")
            if was != now and b"\0" in was + now:
                was, now = (f"({len(each):,} bytes of binary data, {digest(each)[:8]})".encode() for each in (was, now))
                hint = suggestions.for_file(path, b"", b"")
            texts = (orjson.dumps(each.decode(errors="backslashreplace")) for each in (was, now))
            if difference := first_difference(next(texts), next(texts), f"the file {path}"):
                summary = f"the agent has not left the file {path!r} as it had when it was recorded"
                return Divergence("changed_file", seq, summary, replace(difference, hint=hint))
        return None

    def _new_content(self, path: str) -> bytes:
        with suppress(OSError):
            content = self._copy.on_disk.content_of(path, "file", collecting.MAX_FILE_BYTES)
            return self._vault.concealer().replacer.replace(content)
        return b""

    def _link_target(self, path: str) -> bytes:
        return self._copy.on_disk.content_of(path, "link", 0)


def _kind(file: File | None) -> str:
    if file and file.kind == "file":
        return "an executable file" if file.permissions & 0o100 else "a file"
    return "a link" if file and file.kind == "link" else ""


def _essence(file: File | None) -> tuple[str, str] | None:
    """Return what git would keep of an entry."""
    return (_kind(file), file.blob) if file and _kind(file) else None
