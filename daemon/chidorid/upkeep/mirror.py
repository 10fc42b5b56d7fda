"""Copying the store's changes to a bucket, on a thread of its own. Nothing waits for it."""

import asyncio
import threading
import time
from collections.abc import Mapping
from functools import partial
from itertools import count

import structlog

from chidori_journal.errors import ChidoriError, Conflict
from chidori_journal.store import Store, Write
from chidori_journal.upkeep.shipping import Changes, Place
from chidorid.clock import now_ms
from chidorid.config import MirrorConfig
from chidorid.runs.commits import Committer
from chidorid.upkeep.bucket import Bucket, segment_name

log = structlog.get_logger(__name__)

_GENERATION_SEGMENTS = 20_000  # A restore fetches each.
_GENERATIONS_KEPT = 2
_LONGEST_REST_S = 30
_LOOK_EVERY_ROUNDS = 60  # while nothing changes


class Mirror:
    def __init__(
        self, config: MirrorConfig, store: Store, changes: Changes, committer: Committer, environ: Mapping[str, str]
    ) -> None:
        self.url = config.url
        self.error = ""
        self._interval_s = config.interval_s
        self._environ = {**environ, **({"AWS_ENDPOINT_URL": config.endpoint} if config.endpoint else {})}
        self._store_id = store.id
        self._changes = changes
        self._committer = committer
        self._loop = asyncio.get_running_loop()
        self._bucket: Bucket | None = None
        self._complete_at = time.monotonic()  # It has everything that was committed before this.
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="mirror", daemon=True)
        self._thread.start()

    @property
    def lag(self) -> tuple[int, float]:
        """In commits, and in seconds."""
        place = self._changes.place
        behind = self._changes.last_commit - place.commit if place else self._changes.last_commit + 1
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
                self.error, self._complete_at, rest_s = "", started, self._interval_s
            except Exception as error:  # Whatever it is, this thread must live to try again.
                if not self.error:
                    log.warning("the mirror is behind", error=str(error), exc_info=not isinstance(error, ChidoriError))
                self.error, self._bucket, rest_s = str(error), None, min(2 * rest_s + self._interval_s, _LONGEST_REST_S)

    def _catch_up(self) -> None:
        is_new, place = self._bucket is None, self._changes.place
        bucket = self._bucket = self._bucket or self._connect()
        # A bucket's own expiry, or an emptied folder, takes the first segment, and without it the rest are of no use.
        if place and not (
            self._is_whole(bucket, place) if is_new else bucket.has(segment_name(self._store_id, place.generation, 0))
        ):
            log.warning("the mirror has lost segments, and starts again from a full copy")
            self._changes.place = None
        if self.lag[0]:
            self._ship(bucket)

    def _is_whole(self, bucket: Bucket, place: Place) -> bool:
        names = set(bucket.names(f"{self._store_id}/{place.generation:015}"))
        return all(segment_name(self._store_id, place.generation, index) in names for index in range(place.segment))

    def _ship(self, bucket: Bucket) -> None:
        place = self._changes.place
        goes_on = place is not None and place.segment < _GENERATION_SEGMENTS
        generation, index = (place.generation, place.segment) if place and goes_on else (now_ms(), 0)
        with self._changes.batch(place.commit if place and goes_on else None) as (commit, segments):
            for segment in segments:
                bucket.put(segment_name(self._store_id, generation, index), segment)
                index += 1
        self._changes.place = place = Place(generation, index, commit)
        write = Write(0, 0, 0, job=partial(self._changes.forget, up_to=commit, place=place))
        self._loop.call_soon_threadsafe(self._committer.submit, write)
        for old in [] if goes_on else bucket.folders(self._store_id)[:-_GENERATIONS_KEPT]:
            bucket.delete(f"{self._store_id}/{old}")

    def _connect(self) -> Bucket:
        bucket = Bucket(self.url, self._environ, create=True)
        if set(bucket.stores()) - {self._store_id}:
            # A host that has lost its store must not bury the one copy of it under an empty one.
            raise Conflict("the mirror holds another store; `chidorictl restore --from` it, or name another place")
        return bucket
