"""`branch`: competing strategies from one anchor, as one recorded call."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import orjson
from pydantic import Field, PositiveInt, PrivateAttr, model_validator

from chidori_journal.errors import Invalid
from chidori_journal.model.state import Awaited
from chidori_journal.replay.ledger import Record
from chidori_proto.v1.common_pb2 import Source
from chidorid.effects.base import Ending, Waiting
from chidorid.policy.rules import Subject
from chidorid.validation import Shape

if TYPE_CHECKING:
    from chidorid.launching.programs import Program
    from chidorid.runs.run import Run


class Variant(Shape):
    source: str = Field(min_length=1)
    label: str = Field(default="", max_length=128)
    input: Any = Field(default_factory=dict)


class FanOut(Shape):
    variants: list[Variant] = Field(min_length=1)
    concurrency: PositiveInt = 1
    _programs: "dict[str, Program]" = PrivateAttr(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        return [variant.label or f"branch-{index}" for index, variant in enumerate(self.variants)]

    @model_validator(mode="after")
    def _labels_differ(self) -> Self:
        label, count = Counter(self.labels).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} variants have the label {label!r}; give each its own")
        return self


class Branch(Waiting[FanOut]):
    function = "branch"
    shape = FanOut
    kind = "children"

    def label(self, args: FanOut) -> str:
        return ", ".join(args.labels)

    def excerpt(self, result: Any) -> str:
        return ", ".join(f"{outcome['label']}: {outcome['status']}" for outcome in result)

    def subject(self, args: FanOut, run: "Run") -> Subject:
        return Subject("child:branch", {"variants": len(args.variants), "concurrency": args.concurrency})

    def prepare(self, args: FanOut, run: "Run", sent: Mapping[str, Source]) -> None:
        limit = run.engine.config.limits.branch_variants
        if run.family.is_in_branch:
            raise Invalid("a branch cannot branch again; have the parent make a second branch call")
        if len(args.variants) > limit:
            raise Invalid(f"{len(args.variants)} variants are over the limit of {limit} (limits.branch_variants)")
        for label, variant in zip(args.labels, args.variants, strict=True):
            try:
                if variant.source not in args._programs:
                    args._programs[variant.source] = run.family.find_program(variant.source, sent)
            except Invalid as error:
                raise Invalid(f"variant {label!r}: {error}") from None

    def can_reuse(self, args: FanOut, run: "Run", origin: "Run", record: Record) -> bool:
        programs = [args._programs.get(variant.source) for variant in args.variants]
        return run.family.would_repeat(programs, origin.branches.of(record))

    def start(self, args: FanOut, run: "Run", record: Record) -> None:
        if run.branches.of(record):
            run.branches.go_on(record)
            return
        self.prepare(args, run, {})  # A call that claimed a record, as in a fork, has not been prepared.
        plans = zip(args.labels, args.variants, strict=True)
        run.branches.fan_out(
            record, [(label, args._programs[each.source], orjson.dumps(each.input)) for label, each in plans]
        )

    def poll(self, run: "Run", record: Record) -> Ending | None:
        return run.branches.advance(record, self.recorded(run, record).concurrency)

    def stop(self, run: "Run", record: Record) -> None:
        run.branches.cancel(record)

    def awaited(self, run: "Run", record: Record) -> Awaited:
        return run.branches.awaited(record)
