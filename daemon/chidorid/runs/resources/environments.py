"""What stays in memory because it may be secret: the variables passed with `--env`, and the daemon's own secrets."""

from collections.abc import Iterable, Mapping

from chidori_common.redaction.credentials import credentials_among
from chidori_journal.model.state import RunState
from chidorid.redaction.vault import Vault, parts_of

# An agent gets these from the daemon, and what `--env` names. It never gets the providers' keys unasked.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE")


class Environments:
    def __init__(self) -> None:
        self.configure({}, {})
        self._passed: dict[str, dict[str, str]] = {}  # by run

    def configure(self, environ: Mapping[str, str], withheld: Mapping[str, str]) -> None:
        """Take those of the daemon's variables that agents may have, and its secrets, which they may not."""
        self.withheld = withheld
        self.inherited = {name: environ[name] for name in _INHERITED if name in environ}
        self._environ = environ

    def remember(self, state: RunState, env: Mapping[str, str]) -> None:
        if not state.is_finished and (given := {name: env[name] for name in _names(state) if name in env}):
            self._passed[state.id] = self._passed.get(state.id, {}) | given

    def inherit(self, parent: RunState, child: RunState) -> None:
        self.remember(child, self._passed.get(parent.id, {}))

    def restore(self, state: RunState, ancestors: Iterable[RunState]) -> None:
        """Give a child the values that it lost when it failed or the daemon restarted, from its nearest ancestor."""
        for ancestor in ancestors:
            self.remember(state, self._passed.get(ancestor.id, {}) | self._passed.get(state.id, {}))

    def forget(self, run_id: str) -> None:
        self._passed.pop(run_id, None)

    def vault_for(self, variables: Mapping[str, str]) -> Vault:
        """Return a vault for what is sent ahead of a run that will have these variables: its input and its files."""
        vault = Vault()
        vault.withhold(self.withheld)
        vault.learn(parts_of({name: variables[name] for name in credentials_among(variables)}))
        return vault

    def passed(self, state: RunState) -> dict[str, str]:
        # After a restart the values are gone from memory, and the daemon's own are the next best.
        own = {name: self._environ[name] for name in _names(state) if name in self._environ}
        return own | self._passed.get(state.id, {})

    def missing(self, state: RunState) -> list[str]:
        return [name for name in _names(state) if name not in self.passed(state)]


def _names(state: RunState) -> tuple[str, ...]:
    return state.launch.env_names if state.launch else ()
