"""What a standby serves: it sends each client on to the active daemon."""

from collections.abc import Callable

from chidori_journal.storage.postgres.members import Member
from chidorid.config import Config
from chidorid.home import Home


class StandbyServers:
    def __init__(self, home: Home, config: Config, active: Callable[[], Member | None]) -> None:
        self._active = active

    async def start(self) -> None:
        pass

    async def stop(self) -> None:
        pass
