"""Copying the store's changes to a bucket, on a thread of its own. No commit waits for the mirror.

A mirror has one writer. Its segments form one sequence, each is created only if its name is free, and a daemon adds
to the sequence only if it wrote the newest segment or was restored from it. A new generation begins with a seal in
the old one. So of two daemons with copies of one store, the first to write goes on, and the other is stopped.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from itertools import count

import structlog

from chidori_journal.errors import ChidoriError, Conflict, StoreUnavailable
from chidori_journal.storage import segments
from chidori_journal.storage.disk import sync
from chidori_journal.storage.operations import AdvanceMirror
from chidori_journal.storage.segments import ChangeLog, MirrorPosition, Segment
from chidorid.clock import now_ms
from chidorid.config import MirrorConfig
from chidorid.home import Home
from chidorid.maintenance import folders
from chidorid.maintenance.bucket import Bucket, segment_name
from chidorid.maintenance.mirror_writers import WriterIds
from chidorid.persistence.committer import Committer

log = structlog.get_logger(__name__)

_GENERATION_SEGMENTS = 20_000  # A restore fetches each segment, so a longer generation is replaced by a full copy.
_MAX_DELAY_S = 30
_CHECK_EVERY_ROUNDS = 10  # how often the mirror is checked while the store does not change
_OWNER = "store-id"  # the name of an object that says whose mirror this is
_OTHER_STORE = "the mirror holds another store; `chidorictl restore --from` it, or name another place"
_OTHER_WRITER = (
    "another daemon has written to the mirror, so this one's runs are not being copied; to keep them, give this "
    "daemon another mirror.url and restart it, or else stop the other daemon and `chidorictl restore --from` the mirror"
)


class Mirror:
    """Keeps the mirror up to date from its creation until `stop`. It retries after any failure, which `error` shows."""

    def __init__(
        self,
        config: MirrorConfig,
        home: Home,
        store_id: str,
        changes: ChangeLog,
        committer: Committer,
        environ: Mapping[str, str],
    ) -> None:
        self.url = config.url
        self.error = ""
        self.is_stopped = False  # Another daemon or store owns the mirror, and waiting will not change that.
        self._interval_s = config.interval_s
        self._environ = {**environ, **({"AWS_ENDPOINT_URL": config.endpoint} if config.endpoint else {})}
        self._store_id = store_id
        self._changes = changes
        self._committer = committer
        self._loop = asyncio.get_running_loop()
        self._bucket: Bucket | None = None
        self._writer_ids = WriterIds(home.path / "mirror.writers", changes.last_commit())
        # Segments of 0.1.0 do not name their writer. One that does is added at once, so that a daemon which is later
        # restored from an older backup can tell that the mirror has moved on.
        self._must_stamp = self._writer_ids.is_first_start
        self._purge_request = folders.purge_request(home)
        self._position = changes.mirror_position()  # how far this store knows the mirror to have got
        self._end: MirrorPosition | None = None  # where the next segment goes; None if the mirror is empty
        self._superseding: int | None = None  # a new generation, until the older ones have been deleted
        # The mirror has everything up to this commit. None if it needs a full copy.
        self._commit = self._position.commit if self._position and not self._purge_request.exists() else None
        self._complete_at = time.monotonic()  # The mirror has everything that was committed before this time.
        self._is_stopping = False
        self._wake = threading.Event()
        self._purges: deque[Future[str]] = deque()  # These requests wait for the next round.
        self._thread = threading.Thread(target=self._run, name="mirror", daemon=True)
        self._thread.start()

    @property
    def lag(self) -> tuple[int, float]:
        """How far the mirror is behind the store, in commits and in seconds."""
        shipped = self._commit
        behind = self._changes.last_commit() - (-1 if shipped is None else shipped)
        return behind, time.monotonic() - self._complete_at if behind else 0.0

    def purge(self) -> Future[str]:
        """Replace all that the mirror holds with a new full copy. The result is the error of the first try, or empty.

        After an error the mirror keeps trying, also after a restart.
        """
        done: Future[str] = Future()
        done.set_running_or_notify_cancel()
        self._purges.append(done)
        self._wake.set()
        return done

    def stop(self, timeout_s: float) -> None:
        """Upload what is left, and wait for that no longer than the timeout."""
        self._is_stopping = True
        self._wake.set()
        self._thread.join(timeout_s)

    def _run(self) -> None:
        delay_s, is_last_round, rounds = 0.0, False, count()
        while not is_last_round:
            self._wake.wait(delay_s)
            self._wake.clear()
            is_last_round, started = self._is_stopping, time.monotonic()
            purges = [self._purges.popleft() for _ in range(len(self._purges))]
            try:
                if purges:
                    self._purge_request.touch()
                    sync(self._purge_request.parent)
                    self._commit = None
                if self.lag[0] or self.error or not next(rounds) % _CHECK_EVERY_ROUNDS:
                    self._catch_up()
                self.error, self.is_stopped, self._complete_at, delay_s = "", False, started, self._interval_s
            except Exception as error:  # Whatever the error, this thread must live to try again.
                if isinstance(error, Conflict):
                    if not self.is_stopped:
                        log.error("the mirror is stopped", error=str(error))
                    self.is_stopped = True
                elif not self.error:
                    log.warning("the mirror is behind", error=str(error), exc_info=not isinstance(error, ChidoriError))
                self.error, self._bucket, delay_s = str(error), None, min(2 * delay_s + self._interval_s, _MAX_DELAY_S)
            for purge in purges:
                purge.set_result(self.error)

    def _catch_up(self) -> None:
        bucket = self._bucket
        if bucket is None or self._has_been_changed(bucket):
            bucket = self._bucket = self._connect()
            self._find_end(bucket)
        if self._commit is None or (self._end and self._end.segment >= _GENERATION_SEGMENTS):
            self._start_generation(bucket)
        elif self.lag[0] or self._must_stamp:
            self._ship(bucket, after=self._commit)
        if self._superseding is not None:
            self._delete_before(bucket, self._superseding)
            self._superseding = None

    def _has_been_changed(self, bucket: Bucket) -> bool:
        """Return whether something else has added a segment, or removed the first, on which the rest depend."""
        end = self._end
        if end is None or not bucket.has(segment_name(self._store_id, end.generation, 0)):
            return True
        return not self.lag[0] and bucket.has(segment_name(self._store_id, end.generation, end.segment))

    def _connect(self) -> Bucket:
        bucket, own_id = Bucket(self.url, self._environ, create=True), self._store_id.encode()
        # A host that has lost its store must not bury the one copy of it under an empty one.
        if set(bucket.stores()) - {self._store_id}:
            raise Conflict(_OTHER_STORE)
        if not bucket.has(_OWNER):
            bucket.create(_OWNER, own_id)
        if bucket.get(_OWNER) != own_id:
            raise Conflict(_OTHER_STORE)
        if bucket.create(_OWNER, own_id):
            raise Conflict("the mirror's server ignores If-None-Match, so a put could overwrite; upgrade the server")
        self._writer_ids.record()
        return bucket

    def _find_end(self, bucket: Bucket) -> None:
        """Find out where the next segment goes. Raises `Conflict` unless this daemon may add to the mirror."""
        end, names = bucket.end(self._store_id) or (None, [])
        position = self._position
        is_as_left = end and position and (end.generation, end.segment) == (position.generation, position.segment)
        if end and not is_as_left and not self._is_own(bucket.get(names[-1]), end.generation):
            raise Conflict(_OTHER_WRITER)
        self._end = end
        goes_on = (
            end and position and end.generation == position.generation and len(names) == end.segment >= position.segment
        )
        if not goes_on and self._commit is not None:
            log.warning("the mirror lacks segments, and starts again from a full copy")
            self._commit = None

    def _is_own(self, stored: bytes, generation: int) -> bool:
        """Return whether this daemon wrote the segment, in this start or an earlier one whose commits it still has."""
        writer_id, commit = segments.stamp_of(stored)
        if writer_id == self._writer_ids.id:
            return True
        known_up_to, position = self._writer_ids.last_commit_of(writer_id), self._position
        if known_up_to is None:
            return False
        if position is None or position.commit is None or generation < position.generation:
            return bool(writer_id)  # Commits have been numbered anew since, as after a restore into this folder.
        return commit <= known_up_to and (bool(writer_id) or generation == position.generation)

    def _start_generation(self, bucket: Bucket) -> None:
        if self._end:
            self._put(bucket, segments.seal(self._changes.last_commit()))
        # Two daemons that follow the same seal choose the same name, which only one of them gets.
        generation = self._end.generation + 1 if self._end else now_ms()
        self._end, self._commit = MirrorPosition(generation, 0), None
        self._ship(bucket, after=None)
        self._superseding = generation

    def _delete_before(self, bucket: Bucket, generation: int) -> None:
        older = [old for old in bucket.folders(self._store_id) if int(old) < generation]
        kept = None if self._purge_request.exists() else self._newest_whole(bucket, older)
        for old in older:
            if old != kept:
                bucket.delete(f"{self._store_id}/{old}")
        self._purge_request.unlink(missing_ok=True)

    def _newest_whole(self, bucket: Bucket, generations: list[str]) -> str | None:
        """Return the newest generation that has a whole batch.

        The stored position cannot tell: after a restore, it shows where the mirror was when the backup was made.
        """
        for generation in reversed(generations):
            names = bucket.names(f"{self._store_id}/{generation}")
            if any(segments.ends_a_batch(bucket.get(name)) for name in reversed(names)):
                return generation
        return None

    def _ship(self, bucket: Bucket, *, after: int | None) -> None:
        self._record_position(self._put_batch(bucket, after=after))
        self._must_stamp = False

    def _put_batch(self, bucket: Bucket, *, after: int | None) -> MirrorPosition:
        for segment in self._changes.batch(after):
            end = self._put(bucket, segment)
        return MirrorPosition(end.generation, end.segment, segment.commit)

    def _put(self, bucket: Bucket, segment: Segment) -> MirrorPosition:
        end = self._end
        assert end
        name = segment_name(self._store_id, end.generation, end.segment)
        if not bucket.create(name, segments.stamped(segment, self._writer_ids.id)):
            self._find_end(bucket)  # The segment may be this daemon's own, if the answer to a put was lost.
            raise StoreUnavailable("an upload was cut short, and is made again")
        self._end = MirrorPosition(end.generation, end.segment + 1)
        return self._end

    def _record_position(self, position: MirrorPosition) -> None:
        assert position.commit is not None
        self._position, self._commit = position, position.commit
        self._loop.call_soon_threadsafe(self._committer.submit, AdvanceMirror(position))
