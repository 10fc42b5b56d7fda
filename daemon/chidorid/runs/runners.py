"""The command that runs an agent's file, chosen by its ending."""

import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from chidori_journal.errors import Invalid
from chidori_journal.state import Launch

_BUILT_IN = {".py": ["{python}", "-P", "-m", "chidori_client.pinned", "{entry}"]}


class Runners:
    def __init__(self, configured: Mapping[str, list[str]]) -> None:
        self._runners = _BUILT_IN | dict(configured)

    def check(self, launch: Launch) -> None:
        """Refuse at the start what could never be launched."""
        for folder in (launch.source_root, launch.working_folder):
            if folder and ("\0" in folder or not Path(folder).is_absolute()):
                raise Invalid(f"the folder {folder!r} must be an absolute path")
        for name in launch.env_names:
            if not name or "=" in name or "\0" in name:
                raise Invalid(f"{name!r} is not the name of an environment variable")
        program = self.argv(Path(launch.entry), launch)[0]
        if program != launch.entry and ("\0" in program or not shutil.which(program)):
            raise Invalid(f"cannot run {launch.entry}: the daemon finds no program {program!r}")

    def argv(self, entry: Path, launch: Launch) -> list[str]:
        if entry.suffix not in self._runners:
            raise Invalid(
                f"no runner for {entry.name}: there are runners for {', '.join(self._runners)}; "
                "add one under [runners] in the daemon's config"
            )
        fields = {"{python}": launch.python or sys.executable, "{entry}": str(entry)}
        return [fields.get(word, word) for word in self._runners[entry.suffix]]
