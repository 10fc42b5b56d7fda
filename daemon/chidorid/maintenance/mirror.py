"""Copying the store's changes to a bucket, on a thread of its own. Nothing waits for it.

A mirror has one writer. Its segments form one sequence, each is created only if its name is free, and a daemon adds
to the sequence only if it wrote the newest segment or was restored from it. A new generation begins with a seal in
the old one. So of two daemons with copies of one store, the first to write goes on, and the other is stopped.
"""

import asyncio
import threading
import time
from collections.abc import Mapping
from functools import partial
from itertools import count

import structlog

from chidori_journal.errors import ChidoriError, Conflict, StoreUnavailable
from chidori_journal.storage.lmdb import shipping
from chidori_journal.storage.lmdb.shipping import Changes, Place, Segment
from chidori_journal.storage.store import Store, Write
from chidorid.clock import now_ms
from chidorid.config import MirrorConfig
from chidorid.home import Home
from chidorid.maintenance import folders
from chidorid.maintenance.bucket import Bucket, segment_name
from chidorid.maintenance.mirror_writers import Writers
from chidorid.persistence.committer import Committer

log = structlog.get_logger(__name__)

_GENERATION_SEGMENTS = 20_000  # A restore fetches each.
_LONGEST_REST_S = 30
_LOOK_EVERY_ROUNDS = 10  # while nothing changes
_OWNER = "store-id"  # the name of an object that says whose mirror this is
_OTHER_STORE = "the mirror holds another store; `chidorictl restore --from` it, or name another place"
_OTHER_WRITER = (
    "another daemon has written to the mirror, so this one's runs are not being copied; to keep them, give this "
    "daemon another mirror.url and restart it, or else stop the other daemon and `chidorictl restore --from` the mirror"
)


class Mirror:
    def __init__(
        self,
        config: MirrorConfig,
        home: Home,
        store: Store,
        changes: Changes,
        committer: Committer,
        environ: Mapping[str, str],
    ) -> None:
        self.url = config.url
        self.error = ""
        self.is_stopped = False  # The place is another's, and waiting will not change that.
        self._interval_s = config.interval_s
        self._environ = {**environ, **({"AWS_ENDPOINT_URL": config.endpoint} if config.endpoint else {})}
        self._store_id = store.id
        self._changes = changes
        self._committer = committer
        self._loop = asyncio.get_running_loop()
        self._bucket: Bucket | None = None
        self._writers = Writers(home.path / "mirror.writers", changes.last_commit)
        # After an upgrade no segment says whose it is, and a store that is then restored could not tell.
        self._must_stamp = self._writers.is_first_start
        self._purge_request = folders.purge_request(home)
        self._end: Place | None = None  # where the next segment goes; None if the mirror is empty
        self._superseding: int | None = None  # a new generation, until the older ones have been deleted
        # The mirror has everything up to this commit. None if it needs a full copy.
        self._commit = changes.place.commit if changes.place and not self._purge_request.exists() else None
        self._complete_at = time.monotonic()  # It has everything that was committed before this.
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mirror", daemon=True)
        self._thread.start()

    @property
    def lag(self) -> tuple[int, float]:
        """In commits, and in seconds."""
        shipped = self._commit
        behind = self._changes.last_commit - (-1 if shipped is None else shipped)
        return behind, (time.monotonic() - self._complete_at) * bool(behind)

    def stop(self, patience_s: float) -> None:
        self._stopping.set()
        self._thread.join(patience_s)

    def _run(self) -> None:
        rest_s, is_last_round, rounds = 0.0, False, count()
        while not is_last_round:
            is_last_round, started = self._stopping.wait(rest_s), time.monotonic()
            try:
                if self.lag[0] or self.error or not next(rounds) % _LOOK_EVERY_ROUNDS:
                    self._catch_up()
                self.error, self.is_stopped, self._complete_at, rest_s = "", False, started, self._interval_s
            except Exception as error:  # Whatever it is, this thread must live to try again.
                if isinstance(error, Conflict):
                    if not self.is_stopped:
                        log.error("the mirror is stopped", error=str(error))
                    self.is_stopped = True
                elif not self.error:
                    log.warning("the mirror is behind", error=str(error), exc_info=not isinstance(error, ChidoriError))
                self.error, self._bucket, rest_s = str(error), None, min(2 * rest_s + self._interval_s, _LONGEST_REST_S)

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
        # A bucket's own expiry, or an emptied folder, takes the first segment, and without it the rest are of no use.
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
        self._writers.record()
        return bucket

    def _find_end(self, bucket: Bucket) -> None:
        """Raise Conflict unless this daemon may add to the mirror."""
        end, names = bucket.end(self._store_id) or (None, [])
        place = self._changes.place
        is_as_left = end and place and (end.generation, end.segment) == (place.generation, place.segment)
        if end and not is_as_left and not self._is_own(bucket.get(names[-1]), end.generation):
            raise Conflict(_OTHER_WRITER)
        self._end = end
        goes_on = end and place and end.generation == place.generation and len(names) == end.segment >= place.segment
        if not goes_on and self._commit is not None:
            log.warning("the mirror lacks segments, and starts again from a full copy")
            self._commit = None

    def _is_own(self, stored: bytes, generation: int) -> bool:
        writer_id, commit = shipping.stamp_of(stored)
        if writer_id == self._writers.id:
            return True
        known_up_to, place = self._writers.last_commit_of(writer_id), self._changes.place
        if known_up_to is None:
            return False
        if place is None or place.commit is None or generation < place.generation:
            return bool(writer_id)  # Commits have been numbered anew since, as after a restore into this folder.
        return commit <= known_up_to and (bool(writer_id) or generation == place.generation)

    def _start_generation(self, bucket: Bucket) -> None:
        if self._end:
            self._put(bucket, shipping.seal(self._changes.last_commit))
        # Two daemons that follow the same seal choose the same name, which only one of them gets.
        generation = self._end.generation + 1 if self._end else now_ms()
        self._end, self._commit = Place(generation, 0), None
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
        """The store's own place cannot tell: after a restore, that is where the mirror was when the copy was made."""
        for generation in reversed(generations):
            names = bucket.names(f"{self._store_id}/{generation}")
            if any(shipping.ends_a_batch(bucket.get(name)) for name in reversed(names)):
                return generation
        return None

    def _ship(self, bucket: Bucket, *, after: int | None) -> None:
        self._arrive_at(self._put_batch(bucket, after=after))
        self._must_stamp = False

    def _put_batch(self, bucket: Bucket, *, after: int | None) -> Place:
        for segment in self._changes.batch(after):
            end = self._put(bucket, segment)
        return Place(end.generation, end.segment, segment.commit)

    def _put(self, bucket: Bucket, segment: Segment) -> Place:
        end = self._end
        assert end
        name = segment_name(self._store_id, end.generation, end.segment)
        if not bucket.create(name, shipping.stamped(segment, self._writers.id)):
            self._find_end(bucket)  # It may be this daemon's own, if the answer to a put was lost.
            raise StoreUnavailable("an upload was cut short, and is made again")
        self._end = Place(end.generation, end.segment + 1)
        return self._end

    def _arrive_at(self, place: Place) -> None:
        assert place.commit is not None
        self._changes.place, self._commit = place, place.commit
        write = Write(0, 0, 0, job=partial(self._changes.forget, up_to=place.commit, place=place))
        self._loop.call_soon_threadsafe(self._committer.submit, write)
