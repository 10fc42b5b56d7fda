"""`memory.*`: values that outlive runs. A change and its record share a commit."""

from typing import Annotated, Any, TypeVar

import orjson
from pydantic import AfterValidator, Field

from chidori_journal.model.values import digest
from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Instant, Outcome
from chidorid.effects.context import EffectContext
from chidorid.policy.rules import Subject
from chidorid.validation import Shape

_NAME_BYTES = 250  # A namespace and a key together must fit in one key of the store.
_VERSION_DIGITS = 16


def _fits(name: str) -> str:
    if len(name.encode()) > _NAME_BYTES or "\0" in name:
        raise ValueError(f"it has {_NAME_BYTES} bytes at most, and no NUL")
    return name


Name = Annotated[str, AfterValidator(_fits)]


class NamespaceArgs(Shape):
    """A namespace of `memory`."""

    namespace: Name = "default"


class ListArgs(NamespaceArgs):
    """A namespace, and the prefix of the keys to list."""

    prefix: Name = ""


class KeyArgs(NamespaceArgs):
    """One key of a namespace."""

    key: Name = Field(min_length=1)


class SetArgs(KeyArgs):
    """One key, and its new value."""

    value: Any = None


class CompareAndSetArgs(SetArgs):
    """One key, its new value, and the version that the key must still have."""

    version: str


Args = TypeVar("Args", bound=NamespaceArgs)


class _OnMemory(Instant[Args]):
    reusable = False  # A fork has memory of its own.

    def label(self, args: Args) -> str:
        return "/".join(filter(None, (args.namespace, getattr(args, "key", ""))))

    def subject(self, args: Args, context: EffectContext) -> Subject:
        return Subject(self.function.replace(".", ":"), dict(args))


class Get(_OnMemory[KeyArgs]):
    """Gives a key's value, or null if it has none."""

    function = "memory.get"
    shape = KeyArgs

    def only_reads(self, args: KeyArgs) -> bool:
        return True

    def perform(self, args: KeyArgs, context: EffectContext, record: Record) -> Outcome:
        return Outcome(context.memory.get(args.namespace, args.key) or b"null")


class Set(_OnMemory[SetArgs]):
    """Sets a key, exactly once."""

    function = "memory.set"
    shape = SetArgs

    def perform(self, args: SetArgs, context: EffectContext, record: Record) -> Outcome:
        context.memory.put(args.namespace, args.key, orjson.dumps(args.value))
        return Outcome.of(None)


class GetVersioned(_OnMemory[KeyArgs]):
    """Gives a key's value with its version, for `memory.compare_and_set`."""

    function = "memory.get_versioned"
    shape = KeyArgs

    def subject(self, args: KeyArgs, context: EffectContext) -> Subject:
        return Subject("memory:get", dict(args))

    def perform(self, args: KeyArgs, context: EffectContext, record: Record) -> Outcome:
        value = context.memory.get(args.namespace, args.key)
        return Outcome.of({"value": orjson.Fragment(value or b"null"), "version": _version_of(value)})


class CompareAndSet(_OnMemory[CompareAndSetArgs]):
    """Sets a key if it still has this version, and gives whether it did. SDKs build `memory.update` on this.

    No lock is held between the read and the write, so a run that dies or parks there holds up no other.
    """

    function = "memory.compare_and_set"
    shape = CompareAndSetArgs

    def subject(self, args: CompareAndSetArgs, context: EffectContext) -> Subject:
        return Subject("memory:set", {"namespace": args.namespace, "key": args.key, "value": args.value})

    def perform(self, args: CompareAndSetArgs, context: EffectContext, record: Record) -> Outcome:
        is_unchanged = _version_of(context.memory.get(args.namespace, args.key)) == args.version
        if is_unchanged:
            context.memory.put(args.namespace, args.key, orjson.dumps(args.value), is_update=True)
        return Outcome.of(is_unchanged)


def _version_of(value: bytes | None) -> str:
    """A version is a digest of the stored value. SDKs cannot send the old value back, since decoding may change it."""
    return digest(value)[:_VERSION_DIGITS] if value else ""


class List(_OnMemory[ListArgs]):
    """Gives the keys that have a prefix, sorted."""

    function = "memory.list"
    shape = ListArgs

    def only_reads(self, args: ListArgs) -> bool:
        return True

    def perform(self, args: ListArgs, context: EffectContext, record: Record) -> Outcome:
        return Outcome.of(context.memory.keys(args.namespace, args.prefix))


class Delete(_OnMemory[KeyArgs]):
    """Deletes a key, and gives whether it existed."""

    function = "memory.delete"
    shape = KeyArgs

    def perform(self, args: KeyArgs, context: EffectContext, record: Record) -> Outcome:
        existed = context.memory.get(args.namespace, args.key) is not None
        context.memory.put(args.namespace, args.key, None)
        return Outcome.of(existed)


class Clear(_OnMemory[NamespaceArgs]):
    """Deletes every key of a namespace, and gives their number."""

    function = "memory.clear"
    shape = NamespaceArgs

    def perform(self, args: NamespaceArgs, context: EffectContext, record: Record) -> Outcome:
        keys = context.memory.keys(args.namespace)
        for key in keys:
            context.memory.put(args.namespace, key, None)
        return Outcome.of(len(keys))
