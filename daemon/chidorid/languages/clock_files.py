"""How the recorded clock and the seed reach the Python and Node processes of a launched run.

The environment makes each such process load `python_site/` or `node_site/`, however it was started. Those follow a
small file, which the daemon rewrites before it sends a reply from the gateway.
"""

import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from chidori_journal.model.entries import ZONE_PATTERN, ClockSet
from chidori_journal.model.values import digest

PYTHON_SITE = Path(__file__).resolve().with_name("python_site")
_NODE_SITE = Path(__file__).resolve().with_name("node_site")
_FILE_BYTES = 128  # The size never changes, since processes map the file into memory.
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish")
_LOCAL_TIME = Path("/etc/localtime")


@dataclass(frozen=True, slots=True)
class ClockFile:
    """The clock file of one launch. If that has none, because its run has no `ClockSet`, the methods do nothing.

    The file has the seq and the instant of the latest outcome, the seed, and whether an SDK has opened the run.
    """

    folder: Path

    @staticmethod
    def of(scratch: Path, token: str) -> "ClockFile":
        """The path follows from the launch's token, so a daemon that has restarted finds the file again."""
        return ClockFile(scratch / f"clock-{digest(token.encode())[:24]}")

    @property
    def readable(self) -> tuple[Path, ...]:
        """The paths that the sandbox must show."""
        return (self.folder, PYTHON_SITE, _NODE_SITE) if self._path.exists() else ()

    @property
    def process_counts(self) -> Path:
        """Processes count their starts in this folder, or in /dev/shm if the sandbox has one of its own."""
        return self.folder / "processes"

    def create(self, start: ClockSet | None) -> None:
        if start:
            self.process_counts.mkdir(parents=True)
            self._path.write_bytes(_encode(0, start.at_ms, start.seed, has_sdk=False))

    def variables(
        self, start: ClockSet | None, program: str, env: Mapping[str, str], given: Mapping[str, str]
    ) -> dict[str, str]:
        """Return what to add to the `env` of a launched program. `given` has the variables that the user passed."""
        if start is None:
            return {}
        preload = re.sub(r'(["\\])', r"\\\1", str(_NODE_SITE / "preload.cjs"))
        added = {
            "CHIDORI_CLOCK": str(self._path),
            "PYTHONPATH": os.pathsep.join(filter(None, (str(PYTHON_SITE), env.get("PYTHONPATH")))),
            "NODE_OPTIONS": f'--require "{preload}" {env.get("NODE_OPTIONS", "")}'.strip(),
        }
        if not _is_shell(shutil.which(program, path=env.get("PATH")) or program):
            # The processes that it starts are an agent's commands. Those of a shell script are the agent itself.
            added["CHIDORI_CLOCK_NESTED"] = "1"
        if start.zone and "TZ" not in given and start.zone != time_zone(env):
            added["TZ"] = start.zone
        return added

    def update(self, *, seq: int = 0, at_ms: int = 0, seed: str = "", has_sdk: bool = False) -> None:
        """Change the fields that are given. The instant never goes back."""
        with suppress(FileNotFoundError), self._path.open("r+b", buffering=0) as file:
            old_seq, old_ms, old_seed, had_sdk = file.read(_FILE_BYTES).decode().split()
            content = _encode(seq or int(old_seq), max(at_ms, int(old_ms)), seed or old_seed, has_sdk or had_sdk == "1")
            os.pwrite(file.fileno(), content, 0)

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def _path(self) -> Path:
        return self.folder / "now"


def time_zone(env: Mapping[str, str]) -> str:
    """Return a value of TZ for the zone that a process with these variables is in, or nothing if that is unknown."""
    zone = env["TZ"].removeprefix(":") or "UTC" if "TZ" in env else str(_LOCAL_TIME)
    if zone.startswith("/"):
        zone = _zone_in(Path(zone))
    return zone if re.fullmatch(ZONE_PATTERN, zone) else ""


def _is_shell(program: str) -> bool:
    """Whether a program is a shell, or a script for one."""
    first_line = b""
    with suppress(OSError):
        if os.path.isfile(program):
            with open(program, "rb") as file:
                first_line = file.readline(256)
    words = os.fsdecode(first_line[2:]).split() if first_line.startswith(b"#!") else [program]
    return any(os.path.basename(word) in _SHELLS for word in words)


def _zone_in(file: Path) -> str:
    _, is_named, name = os.path.realpath(file).rpartition("zoneinfo")
    if is_named:
        return name.partition("/")[2]
    if file != _LOCAL_TIME:
        return ""
    try:
        return file.read_bytes().split(b"\n")[-2].decode()  # A copy of a zone's file ends with its present rule.
    except (OSError, IndexError, UnicodeError):
        return "UTC"  # The C library assumes the same.


def _encode(seq: int, at_ms: int, seed: str, has_sdk: bool) -> bytes:
    return f"{seq} {at_ms} {seed} {int(has_sdk)}".ljust(_FILE_BYTES).encode()
