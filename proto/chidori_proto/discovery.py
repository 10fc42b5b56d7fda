"""How a client finds the per-user daemon: its folder, the files in it, and the conventions that both sides follow."""

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path

# The exit code of a daemon that found its folder locked by another.
EXIT_HOME_LOCKED = 75

# The trailing metadata key under which a failed RPC gives its `Reason`.
REASON_KEY = "chidori-reason"

# A path to put after the gateway's URL, for requests that may come from a step that the daemon has not heard of yet.
GATEWAY_IN_STEP = "/in-step"

# In the daemon's folder.
OPERATOR_TOKEN_FILE = "operator.token"
LOCK_FILE = "daemon.lock"


def is_loopback(host: str) -> bool:
    """Return whether a host is this machine's loopback, the only TCP address that may be used without TLS."""
    return bool(re.fullmatch(r"localhost|127(\.\d+){3}|\[::1\]", host))


def default_home() -> Path:
    """Return the per-user daemon's folder."""
    if home := os.environ.get("CHIDORI_HOME"):
        return Path(home).expanduser().absolute()
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "chidori"


def is_home(folder: Path) -> bool:
    """Return whether this is a daemon's folder, which holds its tokens and the journals of all its runs."""
    has_store = any(os.path.isdir(folder / name) for name in ("store", "replica"))
    return (os.path.exists(folder / LOCK_FILE) and has_store) or folder == default_home()


@dataclass(frozen=True, slots=True)
class Announcement:
    """A daemon's process id and address, as `daemon.json` in its folder.

    The daemon writes the file once it serves, and removes it when it stops cleanly. So a file that names a dead process
    shows that the daemon crashed.
    """

    pid: int
    address: str

    def publish(self, home: Path) -> None:
        draft = home / "daemon.json.new"
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(home / "daemon.json")

    @staticmethod
    def withdraw(home: Path) -> None:
        (home / "daemon.json").unlink(missing_ok=True)

    @staticmethod
    def read(home: Path) -> "Announcement | None":
        try:
            fields = json.loads((home / "daemon.json").read_bytes())
        except (OSError, ValueError):  # A power cut can leave the file empty.
            return None
        return Announcement(fields["pid"], fields["address"])
