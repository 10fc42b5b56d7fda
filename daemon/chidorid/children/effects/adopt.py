"""`workspace.adopt`: take the files of a branch."""

from pydantic import Field

from chidori_journal.errors import Invalid
from chidori_journal.replay.ledger import Record
from chidorid.children.branches import Branches
from chidorid.children.factory import ChildFactory
from chidorid.effects.base import Instant, Outcome
from chidorid.effects.context import EffectContext
from chidorid.policy.rules import Subject
from chidorid.validation import Shape


class AdoptArgs(Shape):
    """The id of a branch, as its outcome gives it."""

    branch: str = Field(min_length=1, max_length=512)


class Adopt(Instant[AdoptArgs]):
    """Makes the run's files equal to those of one of its branches. No content is copied."""

    function = "workspace.adopt"
    shape = AdoptArgs
    copyable = reusable = False  # The files may have changed since.

    def __init__(self, factory: ChildFactory, branches: Branches) -> None:
        self._factory = factory
        self._branches = branches

    def label(self, args: AdoptArgs) -> str:
        return args.branch

    def subject(self, args: AdoptArgs, context: EffectContext) -> Subject:
        return Subject("workspace:adopt", dict(args))

    def perform(self, args: AdoptArgs, context: EffectContext, record: Record) -> Outcome:
        run = self._factory.caller(context)
        branch = self._branches.own(run, args.branch)
        if branch is None:
            raise Invalid(f"{args.branch!r} is not a branch of this run; pass an outcome that `branch` gave")
        own, theirs = run.workspace.manifest.entries, branch.workspace.manifest.entries
        differing = (path for path in own.keys() | theirs.keys() if own.get(path) != theirs.get(path))
        run.workspace.apply(record.seq, {path: theirs.get(path) for path in differing})
        return Outcome.of(None)
