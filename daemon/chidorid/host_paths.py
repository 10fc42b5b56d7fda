"""Finding, on this host, the folders that a run was given on another."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath

from chidori_journal.model.facts import HostFolder, Launch


class HostPaths:
    """The table `[paths]`. It applies only to a path that this host lacks, so every host can have the same table."""

    def __init__(self, moved: Mapping[str, str]) -> None:
        self._moved = sorted(moved.items(), key=lambda each: -len(each[0]))

    def of(self, path: str) -> str:
        if not self._moved or os.path.exists(path):
            return path
        given = PurePath(path)
        here = (str(new / given.relative_to(old)) for old, new in self._moved if given.is_relative_to(old))
        return next(filter(os.path.exists, here), path)

    def launch(self, launch: Launch) -> Launch:
        if not self._moved:
            return launch
        return replace(
            launch,
            source_root=self.of(launch.source_root),
            working_folder=self.of(launch.working_folder),
            python=self.of(launch.python),
            search_path=tuple(map(self.of, launch.search_path)),
        )

    def folder(self, host: HostFolder | None) -> HostFolder | None:
        if host is None or host.recorded or not self._moved:
            return host
        return replace(host, path=self.of(host.path), git_objects=self.of(host.git_objects))
