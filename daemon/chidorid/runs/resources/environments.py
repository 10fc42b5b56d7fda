"""What stays in memory because it may be secret: the variables passed with `--env`, and the daemon's own secrets."""

import hmac
from collections.abc import Collection, Iterable, Mapping

from chidori_common.redaction.credentials import credentials_among
from chidori_journal.model.state import RunState
from chidori_journal.model.values import digest
from chidorid.redaction.vault import Vault, parts_of

# An agent gets these variables from the daemon, and those that `--env` names. It never gets a provider's key unasked.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE")


class Environments:
    """The environment variables of every unfinished run. No value in here ever reaches the disk."""

    def __init__(self, digest_key: str) -> None:
        """`digest_key` must outlast a restart and stay out of the store, where it would let a value be guessed."""
        self._digest_key = digest_key.encode()
        self._shown_tokens: dict[str, str] = {}
        self.configure({}, {})
        self._passed_by_run: dict[str, dict[str, str]] = {}

    def configure(
        self, environ: Mapping[str, str], withheld: Mapping[str, str], supplied: Collection[str] | None = None
    ) -> None:
        """Set the daemon's variables that agents may have, and its secrets, which are `withheld` from them.

        If `supplied` is given, a run that has lost the value of a variable gets the daemon's only if that lists it.
        """
        self.supplies_only_listed = supplied is not None
        self.withheld: Mapping[str, str] = {**self._shown_tokens, **withheld}
        self.inherited = {name: environ[name] for name in _INHERITED if name in environ}
        self._environ = environ if supplied is None else {name: environ[name] for name in supplied if name in environ}

    def withhold_token(self, token: str) -> None:
        """Add the operator's token of a daemon that shares the store. Its name is the same on each of them."""
        if (name := f"CHIDORI_TOKEN.{digest(token.encode())[:8]}") not in self._shown_tokens:
            self._shown_tokens[name] = token
            self.withheld = {name: token, **self.withheld}  # Of two names for one value, the later is stored.

    def remember(self, state: RunState, env: Mapping[str, str]) -> None:
        """Keep those values of `env` that the run's launch names."""
        if not state.is_finished and (given := {name: env[name] for name in _names(state) if name in env}):
            self._passed_by_run[state.id] = self._remembered(state) | given

    def inherit(self, parent: RunState, child: RunState) -> None:
        self.remember(child, self._remembered(parent))

    def restore(self, state: RunState, ancestors: Iterable[RunState]) -> None:
        """Give a child the values that it lost when it failed or the daemon restarted, from its nearest ancestor."""
        for ancestor in ancestors:
            self.remember(state, self._remembered(ancestor) | self._remembered(state))

    def forget(self, run_id: str) -> None:
        self._passed_by_run.pop(run_id, None)

    def vault_for(self, variables: Mapping[str, str]) -> Vault:
        """Return a vault for what is sent ahead of a run that will have these variables: its input and its files."""
        vault = Vault()
        vault.withhold(self.withheld)
        vault.learn(parts_of({name: variables[name] for name in credentials_among(variables)}))
        return vault

    def passed(self, state: RunState) -> dict[str, str]:
        """Return the variables that the run was given with `--env`."""
        remembered = self._remembered(state)
        if not (lost := [name for name in _names(state) if name not in remembered]):
            return dict(remembered)
        # After a restart the values are gone from memory. The daemon's own may be another customer's, or production's.
        own, digests = self.of_daemon(lost), state.secrets.env_digests
        if not self.supplies_only_listed and not (state.placement.launch and state.placement.launch.deployment):
            own = {name: own[name] for name, found in self.digests(own).items() if digests.get(name, found) == found}
        return own | remembered

    def digests(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return what a run stores of its variables, so that it can later be told whether a value is the same."""
        return {
            name: hmac.digest(self._digest_key, f"{name}={value}".encode(errors="replace"), "sha256")[:8].hex()
            for name, value in variables.items()
        }

    def of_daemon(self, names: Iterable[str]) -> dict[str, str]:
        return {name: self._environ[name] for name in names if name in self._environ}

    def missing(self, state: RunState) -> list[str]:
        passed = self.passed(state)
        return [name for name in _names(state) if name not in passed]

    def _remembered(self, state: RunState) -> dict[str, str]:
        return self._passed_by_run.get(state.id, {})


def _names(state: RunState) -> tuple[str, ...]:
    launch = state.placement.launch
    return launch.env_names if launch else ()
