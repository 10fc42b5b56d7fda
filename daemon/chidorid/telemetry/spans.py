"""Building spans from a run's journal.

Trace and span ids are derived from the journal too, so a run stays one trace across crashes and restarts.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import orjson
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from chidori_journal.model import lifecycle
from chidori_journal.model.entries import AttemptFailed, Begin, Charge, End, Failure, StatusChanged
from chidori_journal.model.spend import Spend
from chidori_journal.replay.ledger import Record
from chidorid.effects import summaries
from chidorid.effects.base import Effects
from chidorid.runs.run import Run
from chidorid.telemetry import content

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})")
_SCOPE = InstrumentationScope("chidorid")
_NAMED = {
    "step": "step",
    "tool": "execute_tool",
    "call_tool": "execute_tool",
    "call_agent": "call_agent",
    "mark": "mark",
}


@dataclass(frozen=True, slots=True)
class Spans:
    """Builds the spans of runs and of their calls. With `has_content`, they include prompts and results."""

    effects: Effects
    resource: Resource
    has_content: bool

    def at(self, run: Run, position: int) -> ReadableSpan | None:
        """Return the span that ends with the entry at `position`, or None if no span does."""
        entry, traceparent = run.journal.entry(position), _TRACEPARENT.match(run.root.state.identity.traceparent)
        if traceparent and not int(traceparent[3], 16) & 1:
            return None  # The caller's `traceparent` turns sampling off.
        if isinstance(entry, End):
            return self._of_call(run, run.journal.record(entry.seq), entry, position)
        if isinstance(entry, StatusChanged) and position in _run_end_positions(run):
            return self._of_run(run, entry, position)
        return None

    def of_past(self, run: Run) -> Iterator[ReadableSpan]:
        """Yield every span of a run and its children, from their committed entries."""
        for member in run.members():
            first = member.state.relations.origin.position + 1 if member.state.relations.origin else 1
            yield from filter(None, (self.at(member, at) for at in range(first, member.journal.committed_position + 1)))
            if not _run_end_positions(member):  # It is unfinished, or was imported.
                yield self._of_run(member, StatusChanged(member.status, member.state.progress.updated_at_ms), 0)

    def _of_run(self, run: Run, change: StatusChanged, position: int) -> ReadableSpan:
        state, parent = run.state, run.state.relations.parent
        earlier = [at for at in _run_end_positions(run) if at < position]
        start_ms = run.journal.entry_of(StatusChanged, earlier[-1]).at_ms if earlier else state.identity.created_at_ms
        traceparent = _TRACEPARENT.match(state.identity.traceparent)
        parent_id = int(traceparent[2], 16) if traceparent else 0
        if parent and (above := run.parent):
            parent_id = _call_span_id(above, above.journal.record(parent.seq), 0)
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": state.identity.agent,
            "chidori.status": change.status.value,
        }
        if self.has_content:
            blob, has_output = run.journal.blob, state.progress.output and change.status is lifecycle.Status.COMPLETED
            attributes |= content.of_run(
                blob(state.inputs.input) if state.inputs.input else b"null",
                blob(state.progress.output) if has_output else None,
            )
        events = _resumes(run, start_ms, change.at_ms)
        failure = (
            state.progress.failure or Failure("it failed, and was retried", "")
            if change.status is lifecycle.Status.FAILED
            else None
        )
        name = f"{parent.kind} {parent.label}" if parent else f"invoke_agent {state.identity.agent}"
        return self._span(
            run, name, _run_span_id(run, position), parent_id, (start_ms, change.at_ms), attributes, failure, events
        )

    def _of_call(self, run: Run, record: Record, end: End, position: int) -> ReadableSpan:
        # A call that was retried has one span for each attempt, which starts after the previous attempt's end.
        start = max((at for at in _call_end_positions(run, record) if at < position), default=0)
        entries = [run.journal.entry(at) for at in record.positions if start < at <= position]
        begin = next((entry for entry in entries if isinstance(entry, Begin)), record.begin)
        function, args = begin.function, run.journal.value(record.begin_position)
        label = summaries.label(self.effects, function, args)[:200] if function in _NAMED else ""
        name = f"{_NAMED.get(function, function)} {label}".strip()
        attributes: dict[str, Any] = {"chidori.seq": record.seq, "chidori.function": function}
        path, _, line = begin.site.rpartition(":")
        attributes |= (
            {"code.file.path": path, "code.line.number": int(line)} if line.isascii() and line.isdigit() else {}
        )
        result = b"null" if end.failure else run.journal.value(position)
        if function == "prompt":
            charges = [entry.charge for entry in entries if isinstance(entry, End | AttemptFailed) and entry.charge]
            attributes |= self._of_prompt(run, orjson.loads(args), orjson.loads(result), charges)
            name = f"{attributes['gen_ai.operation.name']} {attributes['gen_ai.request.model']}"
        elif name.startswith("execute_tool"):
            attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": label}
            attributes |= content.of_tool(args, None if end.failure else result) if self.has_content else {}
        above = run.journal.record(begin.parent_seq) if begin.parent_seq else None
        parent_id = _call_span_id(run, above, position) if above else _run_span_id(run, position)
        events = [
            Event("retry", {"error": each.error} if self.has_content else {}, each.at_ms * 10**6)
            for each in entries
            if isinstance(each, AttemptFailed)
        ]
        events += _resumes(run, begin.at_ms + 1, end.at_ms)  # A resume explains why a call took so long.
        failure = None if end.cancelled_by else end.failure
        return self._span(
            run,
            name,
            _call_span_id(run, record, position),
            parent_id,
            (begin.at_ms, end.at_ms),
            attributes,
            failure,
            events,
        )

    def _of_prompt(self, run: Run, args: Any, result: Any, charges: list[Charge]) -> dict[str, Any]:
        args, result = (each if isinstance(each, dict) else {} for each in (args, result))
        request = args.get("body", args)
        named = charges[-1].model if charges else result.get("model") or request.get("model") or run.state.inputs.model
        provider, _, model = str(named).partition(":")
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "embeddings" if args.get("path") == "/v1/embeddings" else "chat",
            "gen_ai.provider.name": provider,
            "gen_ai.request.model": model or provider,
            **{
                f"gen_ai.request.{key}": request[key]
                for key in ("max_tokens", "temperature")
                if isinstance(request.get(key), int | float)
            },
            **({"gen_ai.response.finish_reasons": [result["stop_reason"]]} if "stop_reason" in result else {}),
        }
        if charges:
            spend = sum(map(Spend.of, charges), Spend())
            usage = spend.usage
            attributes |= {
                # The conventions count cached tokens among the input's.
                "gen_ai.usage.input_tokens": usage.input_tokens + usage.cache_read_tokens + usage.cache_creation_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_creation_tokens,
                **({} if spend.unpriced_requests else {"chidori.cost_usd": spend.cost_usd}),
            }
        return attributes | (content.of_prompt(request, result) if self.has_content else {})

    def _span(
        self,
        run: Run,
        name: str,
        span_id: int,
        parent_id: int,
        times_ms: tuple[int, int],
        attributes: dict[str, Any],
        failure: Failure | None,
        events: list[Event],
    ) -> ReadableSpan:
        root = run.root.state
        traceparent = _TRACEPARENT.match(root.identity.traceparent)
        trace_id = (
            int(traceparent[1], 16)
            if traceparent
            else _hash(16, root.id, root.identity.seed, root.identity.created_at_ms)
        )
        context, parent = (
            SpanContext(trace_id, each, False, TraceFlags(TraceFlags.SAMPLED)) for each in (span_id, parent_id)
        )
        # An error's message may quote a prompt.
        status = (
            Status(StatusCode.ERROR, failure.message[:1000] if self.has_content else failure.type)
            if failure
            else Status()
        )
        labels = {f"chidori.label.{key}": value for key, value in run.state.identity.labels.items()}
        return ReadableSpan(
            name,
            context,
            parent if parent_id else None,
            self.resource,
            attributes | labels | {"chidori.run_id": run.id} | ({"error.type": failure.type} if failure else {}),
            events,
            kind=SpanKind.CLIENT if attributes.get("chidori.function") in ("prompt", "http") else SpanKind.INTERNAL,
            status=status,
            start_time=times_ms[0] * 10**6,
            end_time=max(times_ms) * 10**6,
            instrumentation_scope=_SCOPE,
        )


def _resumes(run: Run, start_ms: int, end_ms: int) -> list[Event]:
    return [
        Event("resumed after a crash" if each.after_crash else "resumed", timestamp=each.at_ms * 10**6)
        for each in run.ledger.leases
        if each.epoch > 1 and start_ms <= each.at_ms <= end_ms
    ]


def _run_end_positions(run: Run) -> list[int]:
    """Return the positions at which a span of the run itself ends.

    A retried run has several. A branch also has one where it pauses, since its parent then continues.
    """
    statuses = {*lifecycle.FINISHED, *([lifecycle.Status.PAUSED] if run.state.relations.seqs else [])}
    return [position for position, change in run.ledger.statuses if change.status in statuses]


def _call_end_positions(run: Run, record: Record) -> list[int]:
    return [at for at in record.positions[1:] if isinstance(run.journal.entry(at), End)]


def _run_span_id(run: Run, position: int) -> int:
    return _hash(8, run.id, run.state.identity.created_at_ms, sum(at < position for at in _run_end_positions(run)))


def _call_span_id(run: Run, record: Record, position: int) -> int:
    return _hash(
        8,
        run.id,
        run.state.identity.created_at_ms,
        record.seq,
        sum(at < position for at in _call_end_positions(run, record)),
    )


def _hash(size: int, *parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:size])
