"""Finding the code of a child that an agent asks for."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from chidori_common import capture
from chidori_journal.errors import Invalid
from chidori_journal.model.facts import Launch
from chidori_journal.model.sources import Source
from chidori_journal.model.state import Placement
from chidori_proto.v1 import common_pb2
from chidorid import wire
from chidorid.launching.runners import Runners

_STARTS_CHILDREN = re.compile(rb"call_?agent|spawn|branch", re.IGNORECASE)
_NAMED_CODE = re.compile(rb"""["'`]([\w./-]{1,200}\.(?:py|[cm]?[jt]s|go|sh))["'`]""")


@dataclass(frozen=True, slots=True)
class Program:
    """An agent's code, and how to start it."""

    source: Source
    launch: Launch


def find(path: str, sent: Mapping[str, common_pb2.Source], placement: Placement) -> Program:
    """Return the code at `path`. It is read from the run's working folder, unless the agent has `sent` it."""
    place = readable_launch(placement)
    if path in sent:
        source, root = wire.source_in(sent[path]), ""
    elif place is None:
        raise Invalid(f"no files were sent for {path}, and the daemon cannot read this agent's folder; check the path")
    else:
        source, root = _read(path, place)
    launch = Launch(source.tree.entry, root, "")
    if place:
        launch = Launch(source.tree.entry, root, place.working_folder, place.python, place.env_names)
        launch = replace(launch, ignore_rules=place.ignore_rules, needs=place.needs)
    return Program(source, launch)


def find_within(program: Program, path: str) -> Program | None:
    """Return the child at `path` if that file is in the stored source of `program`. The disk is not read."""
    launch = program.launch
    entry = os.path.relpath(Path("/", launch.working_folder, path), launch.source_root or "/")
    return with_entry(program, entry)


def with_named_children(program: Program) -> Source:
    """Return a program's source, together with the code of the children whose files it names, and of theirs."""
    launch, contents = program.launch, dict(program.source.contents)
    root, pending, seen = Path(launch.source_root), list(contents.values()), set[bytes]()
    while launch.source_root and launch.working_folder and pending:
        code = pending.pop()
        for name in set(_NAMED_CODE.findall(code) if _STARTS_CHILDREN.search(code) else ()) - seen:
            seen.add(name)
            with suppress(capture.BadSource, Invalid, OSError, ValueError, RuntimeError):  # It may name no child.
                entry = Path(launch.working_folder, name.decode()).resolve()
                files = wire.source_in(capture.capture(entry, root, launch.python)).contents
                pending += [content for path, content in files.items() if path not in contents]
                contents = {**files, **contents}
    with suppress(Invalid):  # Together they are too large.
        return Source.of(program.source.tree.entry, contents)
    return program.source


def with_entry(program: Program, entry: str) -> Program | None:
    """Return the same files as the program that starts from another of them, or None if there is no such file."""
    source = program.source
    if entry not in source.contents:
        return None
    return Program(Source(replace(source.tree, entry=entry), source.contents), replace(program.launch, entry=entry))


def read_again(launch: Launch, runners: Runners) -> Source:
    """Return a launched run's source as it is on disk now."""
    try:
        found = capture.capture(Path(launch.source_root, launch.entry), Path(launch.source_root), launch.python)
    except (capture.BadSource, OSError, ValueError, RuntimeError) as error:
        raise Invalid(str(error)) from None
    source = wire.source_in(found)
    runners.check(source, launch)
    return source


def readable_launch(placement: Placement) -> Launch | None:
    """Return where the agent runs, or None if the daemon cannot read the files there."""
    if placement.launch and placement.launch.working_folder and (placement.launched or placement.workplace):
        return placement.launch
    if placement.workplace:
        return Launch("", placement.workplace.folder, placement.workplace.folder, placement.workplace.python)
    return None


def _read(path: str, place: Launch) -> tuple[Source, str]:
    try:
        entry = Path(place.working_folder, path).resolve()
        folders = [Path(folder).resolve() for folder in (place.source_root, place.working_folder) if folder]
        # Otherwise an agent could have the daemon read it any file.
        inside = [folder for folder in folders if entry.is_relative_to(folder)]
        if not inside:
            raise Invalid(f"{path} is outside the run's working folder, {place.working_folder}")
        # A child in a package needs the folder above that package.
        needed = capture.import_root(entry, place.python) if entry.suffix == ".py" else entry.parent
        root = next((folder for folder in inside if needed.is_relative_to(folder)), inside[0])
        found = capture.capture(entry, root, place.python)
    except (capture.BadSource, OSError, ValueError, RuntimeError) as error:
        raise Invalid(str(error)) from None
    return wire.source_in(found), str(root)
