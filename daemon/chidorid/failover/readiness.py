"""Checking that a daemon could take the place of the active one, before it has to."""

import structlog

from chidori_journal.errors import Invalid
from chidori_journal.storage.store import StoreReader
from chidorid import systemd
from chidorid.config import Config
from chidorid.home import Home
from chidorid.notifications import fingerprints
from chidorid.notifications.receivers import receivers_of

log = structlog.get_logger(__name__)


class Readiness:
    """Compares this daemon's settings with what the store shows of the others', whenever either has changed."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._checked: tuple[Config, bytes | None] | None = None

    def check(self, config: Config, store: StoreReader) -> None:
        """Report what this daemon would get wrong. Only the first call raises, since a takeover must not be refused."""
        stored, is_first = store.get_key("notes", fingerprints.NOTE), self._checked is None
        if self._checked and self._checked[0] is config and self._checked[1] == stored:
            return
        self._checked, environ = (config, stored), systemd.environment()
        if unset := [name for name in config.runs.env or () if name not in environ]:
            log.warning(
                "runs.env lists variables that this daemon lacks, so runs that need them will wait", names=unset
            )
        receivers = receivers_of(config, environ, self._home.webhook_secret)
        by_default = {each.url for each in config.notify if not (each.secret or each.secret_env)}
        for receiver in fingerprints.differing(receivers, stored):
            problem = f"this daemon would sign notifications to {receiver.origin} with another secret than the last one"
            # A secret that the operator has named may be a new one on purpose.
            if is_first and receiver.url in by_default:
                raise Invalid(
                    f"{problem}; copy webhook.secret from the active daemon's folder to {self._home.path}, "
                    "or give every daemon the same secret_env in [[notify]]"
                )
            log.error(f"{problem}; give every daemon the same secret")
