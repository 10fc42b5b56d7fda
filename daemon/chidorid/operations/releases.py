"""Which clients a daemon serves: those of its own release series, such as 0.2, and of every earlier one."""

import re

from chidori_journal.errors import DaemonTooOld, Invalid
from chidori_proto.release import VERSION

_RELEASE = re.compile(r"(\d{1,6})\.(\d{1,6})(?:[.+-][\w.+-]{1,40})?", re.ASCII)


def require_served(client_release: str) -> None:
    if (series := _series_of(client_release)) > _series_of(VERSION):
        raise DaemonTooOld(
            f"the daemon is of release {VERSION}, and too old for this client, of {client_release}; "
            f"upgrade chidorid to {series[0]}.{series[1]} or later, then restart it: chidorictl daemon restart"
        )


def _series_of(release: str) -> tuple[int, int]:
    if not (found := _RELEASE.fullmatch(release)):
        raise Invalid(f"{release[:60]!r} is not a release; give one like {VERSION}")
    return int(found[1]), int(found[2])
