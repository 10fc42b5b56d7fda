"""Fitting a run to this host, which need not be the one that it was started on."""

import os
import re
import shutil
import socket
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from chidori_common import command_runs, interpreter
from chidori_journal.errors import Invalid
from chidori_journal.model import transitions
from chidori_journal.model.facts import Launch
from chidori_journal.model.sources import Source
from chidori_journal.model.values import digest
from chidori_proto.v1 import common_pb2
from chidorid.config import Config
from chidorid.folders import surroundings
from chidorid.home import Home
from chidorid.lacks import HostLacks
from chidorid.languages import node, python_packages
from chidorid.launching import programs
from chidorid.launching.needs import Needs
from chidorid.launching.programs import Program
from chidorid.launching.runners import Runners
from chidorid.runs.run import Run
from chidorid.settings import Settings

OR_MAP_IT = "or say under [paths] in the daemon's config where this host has it"

# Tools make these folders again by themselves.
_DISPENSABLE = re.compile(r"(^|/)([^/]*cache[^/]*|[^/]*\.egg-info|\.idea|\.vscode|htmlcov)$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Survey:
    """What another host will have to know of a program: its needs, and the code of its children if it names any."""

    needs: tuple[str, ...]
    children: Source | None

    def store_in(self, run: Run) -> None:
        run.apply(transitions.needs_noted, self.needs)
        if self.children:
            run.apply(transitions.children_kept, run.versions.keep(self.children))


@dataclass(frozen=True, slots=True)
class Fit:
    """A program as this host runs it, and how that differs from what the run was started with."""

    program: Program
    warnings: list[str]
    survey: Survey | None  # This is set if the run's notes are not about this code.


class Host:
    """Knows what this host has. The methods that take a `Program` wait for other processes, so call them on a thread.

    `name` tells this daemon from the others that share its store.
    """

    def __init__(self, name: str, settings: Settings, runners: Runners) -> None:
        self._name = name
        self._settings = settings
        self._runners = runners

    def is_from_elsewhere(self, launch: Launch) -> bool:
        return bool(launch.needs) and self._name not in Needs.decode(launch.needs).host

    def check(self, source: Source, launch: Launch, *, may_wait: bool) -> None:
        """Raise `Invalid` for a program that cannot be launched here, unless its run can wait for what is missing."""
        with suppress(*([HostLacks] if may_wait and self._settings.is_shared else [])):
            self._runners.check(source, self._settings.paths.launch(launch))

    def survey(self, program: Program, arguments: Sequence[str]) -> Survey:
        whole = Program(programs.with_named_children(program), program.launch)
        first_host = Needs.decode(program.launch.needs).host or frozenset({self._name})
        needs = replace(Needs.of(whole, arguments), host=first_host, source=frozenset({program.source.id}))
        return Survey(needs.encode(), whole.source if whole.source.id != program.source.id else None)

    def fit(self, program: Program, arguments: Sequence[str]) -> Fit:
        """Return how to run a program here. Raises `HostLacks` if it would fail, or would run something else."""
        source, launch = program.source, self._settings.paths.launch(program.launch)
        needs, warnings = Needs.decode(launch.needs), []
        if launch.entry.endswith(".py"):
            python = self._interpreter_for(source, launch, needs)
            if launch.python and python != launch.python:
                warnings.append(f"this host lacks {launch.python}, so the run has gone on with {python}")
                launch = replace(launch, python=python)
        elif launch.entry.endswith(".sh") and launch.python and not shutil.which(launch.python):
            warnings.append(f"this host lacks {launch.python}, so the script gets whichever Python is on the PATH")
        self._require_programs(needs)
        wanted = node.imported_packages(source) & needs.node_packages
        if missing := wanted - node.installed_among(wanted, source, launch):
            raise HostLacks(
                f"this host lacks the Node packages {_listed(missing)}; "
                f"install them in {launch.source_root or launch.working_folder}, {OR_MAP_IT}"
            )
        self._runners.check(source, launch)
        if launch.source_root and not os.path.isdir(launch.source_root):
            warnings.append(f"this host lacks {launch.source_root}, so the run has only its stored source and files")
        fitted = Program(source, launch)
        return Fit(fitted, warnings, None if source.id in needs.source else self.survey(fitted, arguments))

    def missing_parts(self, run: Run) -> list[str]:
        """Return the unstored parts of a run's project that it should not lose unless a person says so."""
        host, placement = self._settings.paths.folder(run.owner.state.inputs.host_folder), run.state.placement
        if host is None or host.recorded:
            return []
        missing = [name for name in surroundings.missing_from(host) if not _DISPENSABLE.search(name)]
        if surroundings.HISTORY in missing and not _runs_commands(run):
            missing.remove(surroundings.HISTORY)
        return [name for name in missing if name not in placement.reported_missing]

    def find_child(self, parent: Run, path: str, sent: Mapping[str, common_pb2.Source]) -> Program:
        """Return the code of the child at `path`: what the agent has sent, what is stored, or what is on disk."""
        child = self._child(parent, path, sent)
        self.check(child.source, child.launch, may_wait=True)
        return child

    def _child(self, parent: Run, path: str, sent: Mapping[str, common_pb2.Source]) -> Program:
        placement = parent.state.placement
        if path in sent or (launch := placement.launch) is None:
            return programs.find(path, sent, placement)
        # The folder may have changed since a deploy, and another host's may hold another version.
        if (launch.deployment or self.is_from_elsewhere(launch)) and (stored := _stored_child(parent, launch, path)):
            return stored
        here = self._settings.paths.launch(launch)
        try:
            return programs.find(path, sent, replace(placement, launch=here))
        except Invalid:
            if not (self._settings.is_shared and placement.launched and here.working_folder):
                raise
            if os.path.isdir(here.working_folder):
                raise
        if stored := _stored_child(parent, launch, path):
            return stored
        raise HostLacks(
            f"its child {path} is not stored, and this host lacks {launch.working_folder}; "
            f"put the project there, {OR_MAP_IT}"
        )

    def _interpreter_for(self, source: Source, launch: Launch, needs: Needs) -> str:
        """Return the run's interpreter, or else the daemon's, if that has the same version and all of the packages."""
        python = launch.python or sys.executable
        imported = python_packages.imported_by(source, python)
        wanted = imported & needs.python_packages
        if found := interpreter.examine(python, imported):
            if missing := wanted - found.packages:
                raise HostLacks(f"{python} on this host lacks the packages {_listed(missing)}; install them")
            return python
        own = interpreter.examine(sys.executable, wanted)
        if own and own.series in needs.python and own.packages == wanted:
            return sys.executable
        version = f" Python {_listed(needs.python)}" if needs.python else " a Python environment"
        packages = f" with the packages {_listed(wanted)}" if wanted else ""
        raise HostLacks(f"this host lacks {python}; install{version}{packages} there, {OR_MAP_IT}")

    def _require_programs(self, needs: Needs) -> None:
        # Another program of the same name may well be on the PATH.
        if missing := {each for each in needs.programs if not shutil.which(self._settings.paths.of(each))}:
            raise HostLacks(f"this host lacks the program {_listed(missing)}; install it there, {OR_MAP_IT}")


def daemon_name(home: Home, config: Config) -> str:
    """Return a name for this daemon that stays the same across restarts, and that gives away no path.

    Clones of a machine may have the same host name and folder, but the others must reach each at its own address.
    """
    address = config.tcp.advertise or config.tcp.listen if config.tcp else ""
    return digest(os.fsencode(f"{socket.gethostname()} {home.path} {address}"))[:16]


def _stored_child(parent: Run, launch: Launch, path: str) -> Program | None:
    versions = parent.state.source
    for tree in filter(None, (versions.candidate or parent.versions.head_tree(), versions.children)):
        if found := programs.find_within(Program(parent.versions.source(tree), launch), path):
            return found
    return None


def _runs_commands(run: Run) -> bool:
    launch = run.state.placement.launch
    is_command = launch is not None and launch.entry == command_runs.ENTRY
    return is_command or any(record.begin.function == "exec" for record in run.ledger.records.values())


def _listed(names: set[str] | frozenset[str]) -> str:
    return ", ".join(sorted(names))
