"""Exporting each span once its journal entry is on disk.

The store records how far each run's journal has been exported. So there is no queue of spans to lose: they outlast a
collector that is down, and a crash of the daemon.
"""

import asyncio
import random
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import Any

import structlog
from opentelemetry.sdk.trace import ReadableSpan

from chidori_journal.errors import Damaged, StoreUnavailable
from chidori_journal.storage.codec import number_key
from chidori_journal.storage.store import Store
from chidorid.effects.base import Effects
from chidorid.persistence.committer import Committer
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.lookup import RunLoader
from chidorid.runs.run import Run
from chidorid.telemetry import settings
from chidorid.telemetry.otlp import Answer, GrpcExporter, HttpExporter, Verdict
from chidorid.telemetry.spans import Spans

log = structlog.get_logger(__name__)

_BATCH = 256
_CONTENT_BATCH = 32
_FIRST_DELAY_S = 0.1
_LONGEST_BACKOFF_S = 10
_LONGEST_RETRY_AFTER_S = 3600


class SpanSender:
    """Sends batches of spans to the collector that the `OTEL_*` variables name, without blocking the event loop."""

    def __init__(self, effects: Effects, environ: Mapping[str, str]) -> None:
        self.spans = Spans(effects, settings.resource(environ), settings.has_content(environ))
        self.batch_size = _CONTENT_BATCH if self.spans.has_content else _BATCH
        collector = settings.collector(environ, "traces")
        self._exporter = GrpcExporter(collector) if collector.is_grpc else HttpExporter(collector)
        self._timeout_s = collector.timeout_s

    async def send(self, spans: Sequence[ReadableSpan]) -> Answer:
        if not spans:
            return Answer(Verdict.ACCEPTED, "")
        answer: Answer | None = await detached(partial(self._exporter.export, spans))
        return answer or Answer(Verdict.RETRY, "the exporter failed")

    async def _send_with_retries(self, spans: Sequence[ReadableSpan]) -> Answer:
        backoff_s, left_s = _FIRST_DELAY_S, self._timeout_s
        while (answer := await self.send(spans)).verdict is Verdict.RETRY:
            delay_s = _delay_s(answer, backoff_s := 2 * backoff_s)
            if delay_s > left_s:
                break
            left_s -= delay_s
            await asyncio.sleep(delay_s)
        return answer

    async def send_past(self, run: Run) -> tuple[int, int]:
        """Send all the spans of a run and its children. Return their number, and the trace's id."""
        spans, count, trace_id = self.spans.of_past(run), 0, 0
        while batch := list(islice(spans, self.batch_size)):
            answer = await self._send_with_retries(batch)
            if answer.rejected_spans:
                raise StoreUnavailable(f"the collector did not take {answer.rejected_spans} of the spans; see its log")
            if answer.verdict is not Verdict.ACCEPTED:
                raise StoreUnavailable(
                    f"the collector did not take the spans ({answer.status}); "
                    "check OTEL_EXPORTER_OTLP_ENDPOINT, _PROTOCOL and _HEADERS"
                )
            count, trace_id = count + len(batch), batch[0].context.trace_id if batch[0].context else 0
        return count, trace_id


class Tracer:
    """Follows the journals of all runs, and exports their new spans in the background.

    A span may be sent twice after a crash. It is dropped only if the collector rejects it, or its run cannot be read.
    """

    def __init__(
        self,
        runs: RunLoader,
        store: Store,
        tables: KeyValueTables,
        committer: Committer,
        effects: Effects,
        environ: Mapping[str, str],
    ) -> None:
        self._runs = runs
        self._store = store
        self._tables = tables
        self._committer = committer
        self._sender = SpanSender(effects, environ)
        stored = ((int.from_bytes(key), int.from_bytes(value)) for key, value in store.scan_keys("spans"))
        self._sent: dict[int, int] = dict(
            stored
        )  # the last position sent, by the number of each run that may have more
        self._due: dict[int, Run | None] = dict.fromkeys(self._sent)
        self._has_work = asyncio.Event()
        self._task = asyncio.create_task(self._keep_sending())

    def observe(self, run: Run) -> None:
        """Note that a write of `run` is about to be committed, and export its spans once it has been."""
        number, position = run.number, run.journal.committed_position
        if number not in self._sent:
            # A run that is already finished at its first write has been imported, and is not traced.
            if position == run.ledger.position or (not position and run.is_finished):
                return
            self._save_position(number, position)
        run.journal.after_commit(partial(self._wake, run))

    async def stop(self, timeout_s: float) -> None:
        """Keep sending for up to `timeout_s`. Any spans that remain are sent after the next start."""
        deadline = asyncio.get_running_loop().time() + timeout_s
        while self._due and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.02)
        self._task.cancel()

    def _wake(self, run: Run) -> None:
        if run.number in self._sent:
            self._due[run.number] = run
            self._has_work.set()

    def _save_position(self, number: int, position: int | None) -> None:
        self._tables.put("spans", number_key(number), None if position is None else number_key(position))
        self._sent.pop(number, None) if position is None else self._sent.update({number: position})

    async def _keep_sending(self) -> None:
        backoff_s, size = _FIRST_DELAY_S, self._sender.batch_size
        while True:
            if not self._due:
                self._has_work.clear()
                await self._has_work.wait()
            spans, reached = await self._collect_batch(size)
            answer = await self._sender.send(spans)
            if answer.verdict is Verdict.RETRY:
                log.warning("the collector is unavailable; spans wait in the journal", status=answer.status)
                size = max(1, len(spans) // 2)  # A collector may hang up on a batch that is over its limit.
                await asyncio.sleep(_delay_s(answer, backoff_s := min(2 * backoff_s, _LONGEST_BACKOFF_S)))
                continue
            if answer.verdict is Verdict.BAD_BATCH and len(spans) > 1:
                size = len(spans) // 2  # Halving finds the span at fault, so that only that one is dropped.
                continue
            if dropped := answer.rejected_spans if answer.verdict is Verdict.ACCEPTED else len(spans):
                log.warning("the collector rejected spans, which are dropped", count=dropped, status=answer.status)
            for run, position in reached.items():
                is_done = position == run.ledger.position and not run.lease
                self._save_position(run.number, None if is_done else position)
                if position == run.journal.committed_position:
                    del self._due[run.number]
            self._committer.flush()
            is_full, backoff_s, size = len(spans) >= size, _FIRST_DELAY_S, min(2 * size, self._sender.batch_size)
            if not is_full:
                await asyncio.sleep(backoff_s)

    async def _collect_batch(self, size: int) -> tuple[list[ReadableSpan], dict[Run, int]]:
        spans: list[ReadableSpan] = []
        reached: dict[Run, int] = {}
        for number, loaded in list(islice(self._due.items(), self._sender.batch_size)):
            try:
                run = loaded or await self._runs.load(self._store.run_by_number(number).id)
                position = self._sent[number]
                while run and position < run.journal.committed_position and len(spans) < size:
                    spans += filter(None, [self._sender.spans.at(run, position := position + 1)])
                    await asyncio.sleep(0)
                assert run
                reached[run] = position
            except Exception as error:  # One run that was deleted, or is damaged, must not stop the spans of all.
                log.warning(
                    "cannot make a run's spans",
                    number=number,
                    error=repr(error),
                    exc_info=not isinstance(error, Damaged),
                )
                self._save_position(number, None)
                del self._due[number]
        return spans, reached


def _delay_s(answer: Answer, backoff_s: float) -> float:
    return max(min(answer.retry_after_s, _LONGEST_RETRY_AFTER_S), backoff_s * random.uniform(0.8, 1.2))


async def detached(work: Callable[[], Any]) -> Any:
    """Run `work` on a thread that does not delay shutdown, since an exporter may hang. Return None if it raises."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            log.warning("cannot export telemetry", error=repr(error))
            future.set_result(None)

    threading.Thread(target=run, name="telemetry", daemon=True).start()
    return await asyncio.wrap_future(future)
