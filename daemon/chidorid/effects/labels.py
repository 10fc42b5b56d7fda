"""`label`: a run changes its own labels."""

import orjson

from chidori_common.redaction import placeholders
from chidori_journal.errors import Invalid
from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Instant, Outcome
from chidorid.effects.context import EffectContext
from chidorid.redaction.vault import SECRET_IN_LABEL
from chidorid.validation import Shape


class LabelArgs(Shape):
    """The labels to set. An integer or a boolean is stored as its JSON text, and null removes a label."""

    labels: dict[str, str | int | bool | None]

    @property
    def changes(self) -> dict[str, str | None]:
        return {
            key: value if value is None or isinstance(value, str) else orjson.dumps(value).decode()
            for key, value in self.labels.items()
        }


class Label(Instant[LabelArgs]):
    """Sets all of the labels or none of them."""

    function = "label"
    shape = LabelArgs
    # The labels are in the run's state, which a recorded result would leave as it is.
    copyable = False
    reusable = False

    def label(self, args: LabelArgs) -> str:
        return " ".join(f"{key}={value or ''}" for key, value in args.changes.items())

    def perform(self, args: LabelArgs, context: EffectContext, record: Record) -> Outcome:
        if placeholders.may_hold_one(context.recorded_args(record)):
            raise Invalid(SECRET_IN_LABEL)
        context.change_labels(args.changes)
        return Outcome.of(None)
