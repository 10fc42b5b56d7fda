"""`branch`: try competing strategies from the same point, as one recorded call."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Self

import orjson
from pydantic import Field, PositiveInt, PrivateAttr, model_validator

from chidori_journal.errors import Invalid
from chidori_journal.model.facts import Awaited
from chidori_journal.model.values import digest
from chidori_journal.replay.ledger import Record
from chidori_proto.v1.common_pb2 import Source
from chidorid.children.branches import Branches
from chidorid.children.factory import ChildFactory
from chidorid.effects.base import Outcome, Waiting
from chidorid.effects.context import EffectContext
from chidorid.lacks import HostLacks
from chidorid.launching.programs import Program
from chidorid.policy.rules import Subject
from chidorid.settings import Settings
from chidorid.validation import Shape


class Variant(Shape):
    """One strategy: the file to run, and its input."""

    source: str = Field(min_length=1)
    label: str = Field(default="", max_length=128)
    input: Any = Field(default_factory=dict)


class FanOut(Shape):
    """The args of `branch`. At most `concurrency` of the variants run at a time."""

    variants: list[Variant] = Field(min_length=1)
    concurrency: PositiveInt = 1
    _programs: dict[str, Program] = PrivateAttr(default_factory=dict)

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
    """Ends with one outcome for each variant, once each has completed, failed or paused."""

    function = "branch"
    shape = FanOut
    kind = "children"

    def __init__(self, factory: ChildFactory, branches: Branches, settings: Settings) -> None:
        self._factory = factory
        self._branches = branches
        self._settings = settings

    def label(self, args: FanOut) -> str:
        return ", ".join(args.labels)

    def excerpt(self, result: Any) -> str:
        return ", ".join(f"{outcome['label']}: {outcome['status']}" for outcome in result)

    def subject(self, args: FanOut, context: EffectContext) -> Subject:
        return Subject("child:branch", {"variants": len(args.variants), "concurrency": args.concurrency})

    def prepare(self, args: FanOut, context: EffectContext, sent: Mapping[str, Source]) -> None:
        run, limit = self._factory.caller(context), self._settings.limits.branch_variants
        if run.owner.state.relations.seqs:
            raise Invalid("a branch cannot branch again; have the parent make a second branch call")
        if len(args.variants) > limit:
            raise Invalid(f"{len(args.variants)} variants are over the limit of {limit} (limits.branch_variants)")
        for label, variant in zip(args.labels, args.variants, strict=True):
            try:
                if variant.source not in args._programs:
                    args._programs[variant.source] = self._factory.find_program(run, variant.source, sent)
            except HostLacks:
                raise
            except Invalid as error:
                raise Invalid(f"variant {label!r}: {error}") from None

    def can_reuse(self, args: FanOut, context: EffectContext, origin_id: str, record: Record) -> bool:
        """The origin's outcomes hold only if branches started now would have the same code and the same files."""
        files = self._factory.caller(context).workspace.snapshot()
        programs = (args._programs.get(variant.source) for variant in args.variants)
        starts = [(program and program.source.id, digest(files) if files else "") for program in programs]
        earlier = self._branches.of(self._factory.existing(origin_id), record)
        return starts == [(branch.versions.first_tree(), branch.state.inputs.workspace) for branch in earlier]

    def start(self, args: FanOut, context: EffectContext, record: Record) -> None:
        run = self._factory.caller(context)
        if self._branches.of(run, record):
            self._branches.requeue_cancelled(run, record)
            return
        self.prepare(args, context, {})  # A call that has claimed a record, as in a fork, has not been prepared.
        variants = zip(args.labels, args.variants, strict=True)
        plans = [(label, args._programs[each.source], orjson.dumps(each.input)) for label, each in variants]
        self._branches.fan_out(run, record, plans)

    def poll(self, context: EffectContext, record: Record) -> Outcome | None:
        concurrency = self.recorded(context, record).concurrency
        return self._branches.advance(self._factory.caller(context), record, concurrency)

    def stop(self, context: EffectContext, record: Record) -> None:
        self._branches.cancel(self._factory.caller(context), record)

    def awaited(self, context: EffectContext, record: Record) -> Awaited:
        return self._branches.awaited(self._factory.caller(context), record)
