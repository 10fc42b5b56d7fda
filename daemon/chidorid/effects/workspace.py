"""`workspace.*`: the run's own files. A change and its record share a commit."""

from functools import cached_property
from typing import Annotated, TypeVar

from pydantic import AfterValidator

from chidori_journal.model.files import FileValue, normal_path
from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Instant, Outcome
from chidorid.effects.context import EffectContext
from chidorid.policy.rules import Subject
from chidorid.validation import Bytes, Shape


class PathArgs(Shape):
    """A path in the workspace. An empty one is its root."""

    path: Annotated[str, AfterValidator(normal_path)] = ""


class ReadArgs(PathArgs):
    """A file, and whether to give it as bytes."""

    binary: bool = False


class WriteArgs(PathArgs):
    """A file, and its new content."""

    content: str | Bytes

    @cached_property
    def data(self) -> bytes:
        return self.content.encode() if isinstance(self.content, str) else self.content.data


Args = TypeVar("Args", bound=PathArgs)


class _OnFiles(Instant[Args]):
    copyable = reusable = False  # The files may have changed since.

    def label(self, args: Args) -> str:
        return args.path

    def subject(self, args: Args, context: EffectContext) -> Subject:
        return Subject(self.function.replace(".", ":"), {name: getattr(args, name) for name in self.shape.model_fields})


class Read(_OnFiles[ReadArgs]):
    """Gives a file's content, as text if it is UTF-8. The record refers to the stored file, and does not copy it."""

    function = "workspace.read"
    shape = ReadArgs

    def perform(self, args: ReadArgs, context: EffectContext, record: Record) -> Outcome:
        file, limit = context.files.manifest.file(args.path), context.value_limit_bytes
        if file is None:
            return Outcome.failed("FileNotFound", f"the workspace has no file {args.path!r}")
        if file.size <= limit:
            value = FileValue.of(file.blob, context.files.read(file), binary=args.binary)
            if len(value) <= limit:
                return Outcome(value)
        return Outcome.failed(
            "InvalidValue", f"{args.path} as a value is over the limit of {limit:,} bytes (limits.value_bytes)"
        )


class Write(_OnFiles[WriteArgs]):
    """Creates or replaces a file."""

    function = "workspace.write"
    shape = WriteArgs

    def perform(self, args: WriteArgs, context: EffectContext, record: Record) -> Outcome:
        if obstacle := context.files.manifest.obstacle(args.path):
            return Outcome.failed("FileError", f"cannot write {args.path!r}: {obstacle}")
        context.files.write(record.seq, args.path, args.data)
        return Outcome.of(None)

    def file_in(self, args: WriteArgs) -> bytes:
        return args.data


class List(_OnFiles[PathArgs]):
    """Gives the paths of the files under a folder."""

    function = "workspace.list"
    shape = PathArgs

    def perform(self, args: PathArgs, context: EffectContext, record: Record) -> Outcome:
        return Outcome.of(context.files.manifest.under(args.path or context.own_folder))

    def subject(self, args: PathArgs, context: EffectContext) -> Subject:
        return Subject("workspace:list", {"path": args.path or context.own_folder})


class Delete(_OnFiles[PathArgs]):
    """Deletes a file, and gives whether it existed."""

    function = "workspace.delete"
    shape = PathArgs

    def perform(self, args: PathArgs, context: EffectContext, record: Record) -> Outcome:
        manifest = context.files.manifest
        if args.path in manifest.entries and not manifest.is_folder(args.path):
            context.files.delete(record.seq, args.path)
            return Outcome.of(True)
        if manifest.is_folder(args.path):
            return Outcome.failed("FileError", f"{args.path or '.'} is a folder; delete each of its files")
        return Outcome.of(False)
