"""`workspace.*`: the run's own files. A change and its record share a commit."""

from functools import cached_property
from typing import TYPE_CHECKING, Annotated, TypeVar

from pydantic import AfterValidator

from chidori_journal.model.files import FileValue, normal_path
from chidori_journal.replay.ledger import Record
from chidorid.effects.base import Ending, Instant
from chidorid.policy.rules import Subject
from chidorid.validation import Bytes, Shape

if TYPE_CHECKING:
    from chidorid.runs.run import Run


class PathArgs(Shape):
    path: Annotated[str, AfterValidator(normal_path)] = ""


class ReadArgs(PathArgs):
    binary: bool = False


class WriteArgs(PathArgs):
    content: str | Bytes

    @cached_property
    def data(self) -> bytes:
        return self.content.encode() if isinstance(self.content, str) else self.content.data


Args = TypeVar("Args", bound=PathArgs)


class _OnFiles(Instant[Args]):
    copyable = reusable = False  # The files may have changed since.

    def label(self, args: Args) -> str:
        return args.path

    def subject(self, args: Args, run: "Run") -> Subject:
        return Subject(self.function.replace(".", ":"), {name: getattr(args, name) for name in self.shape.model_fields})


class Read(_OnFiles[ReadArgs]):
    function = "workspace.read"
    shape = ReadArgs

    def perform(self, args: ReadArgs, run: "Run", record: Record) -> Ending:
        file, limit = run.workspace.manifest.files.get(args.path), run.engine.limits.value_bytes
        if file is None:
            return Ending.failed("FileNotFound", f"the workspace has no file {args.path!r}")
        if file.size <= limit:
            value = FileValue.of(file.blob, run.workspace.read(file), binary=args.binary or file.binary)
            if len(value) <= limit:
                return Ending(value)
        return Ending.failed(
            "InvalidValue", f"{args.path} as a value is over the limit of {limit:,} bytes (limits.value_bytes)"
        )


class Write(_OnFiles[WriteArgs]):
    function = "workspace.write"
    shape = WriteArgs

    def perform(self, args: WriteArgs, run: "Run", record: Record) -> Ending:
        if obstacle := run.workspace.manifest.obstacle(args.path):
            return Ending.failed("FileError", f"cannot write {args.path!r}: {obstacle}")
        run.workspace.write(args.path, args.data, binary=isinstance(args.content, Bytes))
        return Ending.of(None)

    def file_in(self, args: WriteArgs) -> bytes:
        return args.data


class List(_OnFiles[PathArgs]):
    function = "workspace.list"
    shape = PathArgs

    def perform(self, args: PathArgs, run: "Run", record: Record) -> Ending:
        return Ending.of(run.workspace.manifest.under(args.path or _own_folder(run)))

    def subject(self, args: PathArgs, run: "Run") -> Subject:
        return Subject("workspace:list", {"path": args.path or _own_folder(run)})


def _own_folder(run: "Run") -> str:
    return next((each.folder for each in reversed(run.state.narrowings) if each.folder), "")


class Delete(_OnFiles[PathArgs]):
    function = "workspace.delete"
    shape = PathArgs

    def perform(self, args: PathArgs, run: "Run", record: Record) -> Ending:
        manifest = run.workspace.manifest
        if args.path in manifest.files:
            run.workspace.delete(args.path)
            return Ending.of(True)
        if manifest.is_folder(args.path):
            return Ending.failed("FileError", f"{args.path or '.'} is a folder; delete each of its files")
        return Ending.of(False)
