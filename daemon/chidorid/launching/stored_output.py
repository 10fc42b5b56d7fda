"""Keeping the end of each run's output in the store, so that it outlasts the host that has the files."""

import asyncio
import math
import os
import shutil
import struct
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from chidori_common.redaction.placeholders import Rewriter
from chidori_journal.errors import Damaged, NotFound
from chidori_journal.model.values import digest
from chidori_journal.storage.operations import KeyValueTable, PutKeys
from chidori_journal.storage.store import Store, StoreReader
from chidorid.launching.output import Output, Outputs, longest_secret
from chidorid.persistence.committer import Committer
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.settings import Settings

TABLE: KeyValueTable = "output"

# A row holds one page of a file. Its key has the run's number, whether that is standard output, and the page's index.
_STREAM, _INDEX = struct.Struct(">Q?"), struct.Struct(">I")
_PAGE_BYTES = 16 * 1024
_SAVE_EVERY_S = 0.5
_EXIT_S = 7.0  # By then a process whose lease has ended has been killed.
_CUT = b"[chidorid] the output before this was on another host, and is not stored (runs.stored_output_kb)\n"


@dataclass(slots=True)
class _Stream:
    """How much of one file is stored, and the digest of each stored page by its key."""

    pages: dict[bytes, str]
    size: int = -1


@dataclass(slots=True)
class _Followed:
    run_id: str
    run: Run | None  # This is None once the lease has ended.
    has_main: bool = False
    until: float = math.inf
    streams: dict[bool, _Stream] = field(default_factory=dict)


class StoredOutputs(Outputs):
    """The files are a cache of the store's pages, which are written only if the store is shared.

    Agents write to the files, with their own secrets replaced already. What they add is stored twice a second, and in
    the commit that ends their lease.
    """

    def __init__(
        self, folder: Path, store: StoreReader, committer: Committer, environments: Environments, settings: Settings
    ) -> None:
        super().__init__(folder)
        folder.mkdir(mode=0o700, exist_ok=True)
        self._store = store
        self._committer = committer
        self._tables = KeyValueTables(store, committer)
        self._environments = environments
        self._settings = settings
        self._followed: dict[int, _Followed] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._masks: tuple[Mapping[str, str], list[bytes]] = ({}, [])

    def of(self, name: int | str) -> Output:
        output = super().of(name)
        if isinstance(name, int) and not output.log.exists():
            self._fetch(name, output)
        return output

    def follow(self, run: Run) -> None:
        """Store what the process of the run's present lease prints."""
        if not self._settings.is_shared:
            return
        followed = self._followed[run.number] = _Followed(run.id, run)

        def lease_ended(_: object) -> None:
            self._save(run.number, followed)
            followed.run, followed.until = None, time.monotonic() + _EXIT_S

        run.at_lease_end.append(lease_ended)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_SAVE_EVERY_S, self._save_and_go_on)

    def save_all(self) -> None:
        for number, followed in list(self._followed.items()):
            self._save(number, followed)
            if time.monotonic() > followed.until or (followed.run and followed.run.journal.is_refused):
                del self._followed[number]
        self._committer.flush()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.save_all()

    def _save_and_go_on(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_SAVE_EVERY_S, self._save_and_go_on)
        self.save_all()
        if not self._followed:
            self._timer.cancel()
            self._timer = None

    def _save(self, number: int, followed: _Followed) -> None:
        if not self._store.has_run(number):
            return
        output = super().of(number)
        followed.has_main = followed.run.state.placement.has_main if followed.run else followed.has_main
        if followed.has_main:
            output.merge()
        for is_stdout, path in ((False, output.log), (True, output.out)):
            with suppress(OSError, Damaged):  # A run must not suffer for its log.
                size = 0 if is_stdout and followed.has_main else path.stat().st_size
                if is_stdout not in followed.streams:
                    stored = self._stored(number, is_stdout)
                    followed.streams[is_stdout] = _Stream({key: digest(page) for key, page in stored.items()})
                if size != followed.streams[is_stdout].size:
                    self._save_stream(number, followed, output, is_stdout, size)

    def _save_stream(self, number: int, followed: _Followed, output: Output, is_stdout: bool, size: int) -> None:
        stream, secrets, prefix = followed.streams[is_stdout], self._secrets(), _STREAM.pack(number, is_stdout)
        kept = _kept_pages(size, self._settings.runs.stored_output_kb * 1024)
        # The last save may have met the first half of a secret.
        unchanged = stream.size - longest_secret(followed.run_id, secrets) if stream.size < size else 0
        changed = range(max(kept.start, unchanged // _PAGE_BYTES), kept.stop)
        for key, page in _pages(output, followed.run_id, changed, size, is_stdout, secrets):
            if stream.pages.get(key) != (page_digest := digest(page)):
                stream.pages[key] = page_digest
                self._tables.put(TABLE, prefix + key, page)
        for key in [key for key in stream.pages if _INDEX.unpack(key)[0] not in kept]:
            del stream.pages[key]
            self._tables.put(TABLE, prefix + key, None)
        stream.size = size

    def _secrets(self) -> list[bytes]:
        """Return each form of the daemon's own secrets, which an agent may have come by in some other way."""
        if (withheld := self._environments.withheld) is not self._masks[0]:
            self._masks = withheld, _masks_for(withheld)
        return self._masks[1]

    def _stored(self, number: int, is_stdout: bool) -> dict[bytes, bytes]:
        return self._tables.under(TABLE, _STREAM.pack(number, is_stdout))

    def _fetch(self, number: int, output: Output) -> None:
        log, out = self._stored(number, False), self._stored(number, True)
        if not (log or out):
            return
        for pages, path in ((out, output.out), (log, output.log)):  # The log comes last, since it marks both as there.
            draft = path.with_suffix(".fetched")
            cut = _CUT if pages and _INDEX.pack(0) not in pages else b""
            draft.write_bytes(cut + b"".join(page for _, page in sorted(pages.items())))
            os.replace(draft, path)


def store_output_files(store: Store, folder: Path, most_bytes: int, secrets: Mapping[str, str]) -> None:
    """Commit the end of each output file in `folder` to a store that no daemon has open. The files stay as they are."""
    masks = _masks_for(secrets)
    for number in sorted({int(file.stem) for file in folder.glob("*") if file.stem.isdecimal()}):
        with suppress(NotFound, Damaged), tempfile.TemporaryDirectory() as scratch:
            state, output = store.run_by_number(number), Outputs(Path(scratch)).of(number)
            for suffix in (".log", ".out", ".merged"):
                with suppress(FileNotFoundError):
                    shutil.copy(folder / f"{number}{suffix}", scratch)
            if state.placement.has_main:
                output.merge()
                output.out.unlink(missing_ok=True)
            for is_stdout, path in ((False, output.log), (True, output.out)):
                size, prefix = path.stat().st_size if path.exists() else 0, _STREAM.pack(number, is_stdout)
                pages = _pages(output, state.id, _kept_pages(size, most_bytes), size, is_stdout, masks)
                if rows := [(TABLE, prefix + key, page) for key, page in pages]:
                    store.commit([PutKeys(rows)])


def _masks_for(secrets: Mapping[str, str]) -> list[bytes]:
    """Return the forms in which these secrets may be printed, the longest first."""
    return sorted(Rewriter.concealing(secrets.items(), escape=False).replacer.replacements, key=len, reverse=True)


def _kept_pages(size: int, most_bytes: int) -> range:
    stop = math.ceil(size / _PAGE_BYTES)
    return range(max(0, size - most_bytes) // _PAGE_BYTES if most_bytes else stop, stop)


def _pages(
    output: Output, run_id: str, indexes: range, size: int, is_stdout: bool, secrets: Collection[bytes]
) -> Iterator[tuple[bytes, bytes]]:
    start = indexes.start * _PAGE_BYTES
    data, _ = output.read(start, size - start, run_id, stdout=is_stdout, secrets=secrets) if indexes else (b"", 0)
    for index in indexes:
        at = index * _PAGE_BYTES - start
        yield _INDEX.pack(index), data[at : at + _PAGE_BYTES]
