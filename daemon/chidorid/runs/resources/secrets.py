"""One run's secrets: their values, which are in memory, and their names, which are in its state."""

from collections.abc import Mapping

from chidori_common.redaction import placeholders
from chidori_common.redaction.credentials import credentials_among, dummy_for, variable_of
from chidori_journal.model import transitions
from chidori_journal.model.state import RunState
from chidorid.redaction.vault import Vault, parts_of
from chidorid.runs.journal import RunJournal
from chidorid.runs.resources.environments import Environments


def dummies_of(state: RunState) -> dict[str, str]:
    """Return a stand-in for each secret that the run's records may refer to, by its variable."""
    return {name: dummy_for(name) for name in state.secrets.of_daemon} | state.secrets.variables


class Secrets:
    """Keeps a run's vault up to date, and records the name of each secret before a placeholder for it is stored."""

    def __init__(self, journal: RunJournal, environments: Environments) -> None:
        self._journal = journal
        self._environments = environments
        self._vault = Vault(self._record_disclosed)
        self._variables: Mapping[str, str] = {}
        self._withheld: Mapping[str, str] = {}

    @property
    def vault(self) -> Vault:
        """The vault, up to date with the run's variables and the daemon's config."""
        self.note_variables()
        if (withheld := self._environments.withheld) is not self._withheld:
            self._withheld = withheld
            self._vault.withhold(withheld, self._journal.state.secrets.of_daemon)
        return self._vault

    def note_variables(self) -> None:
        """Take in the run's variables, if they have changed."""
        if (variables := self._environments.passed(self._journal.state)) != self._variables:
            self._variables = variables
            self._learn(variables)

    def why_unavailable(self, *, for_launch: bool) -> str:
        """Say which of the values that the run needs the daemon lacks, if any.

        A process that the daemon does not launch has variables of its own, so only the secret ones are needed then.
        """
        state = self._journal.state
        if missing := [
            name for name in self._environments.missing(state) if for_launch or name in state.secrets.variables
        ]:
            why = f"the daemon no longer has the value of {', '.join(missing)}, which is never stored"
            if self._environments.supplies_only_listed:
                why += "; resume the run from a shell that has it, or give it to the daemon and list it in runs.env"
            elif others := self._environments.of_daemon(missing):
                why += (
                    f"; its own {', '.join(others)} is not what the run was given, so resume the run from a shell that "
                    "has the right value, or list the variable in runs.env to use the daemon's"
                )
            return why
        if missing := [name for name in state.secrets.of_daemon if name not in self._environments.withheld]:
            return (
                f"its records need the daemon's secret {', '.join(missing)}, which the daemon no longer has; "
                "put that back, reload the daemon and resume the run"
            )
        return ""

    def foreign_in(self, stored: bytes) -> list[str]:
        """Return the secrets in a value that this run does not have. Another run must have stored that value."""
        if not placeholders.may_hold_one(stored):
            return []
        names = self._journal.state.secrets
        own = {*map(placeholders.name_for, names.variables), *names.of_daemon}
        return sorted({variable_of(name) for name in self.vault.lacks(stored) if not {name, variable_of(name)} & own})

    def _learn(self, variables: Mapping[str, str]) -> None:
        state = self._journal.state
        found = credentials_among(variables, certain=state.secrets.variables)
        self._vault.learn(parts_of({name: variables[name] for name in found}))
        if not state.is_finished and found.keys() - state.secrets.variables.keys():
            self._journal.apply(transitions.secret_variables_found, {name: each.dummy for name, each in found.items()})
        digests = self._environments.digests(variables)
        if not state.is_finished and not digests.items() <= state.secrets.env_digests.items():
            self._journal.apply(transitions.variables_seen, digests)

    def _record_disclosed(self, names: set[str]) -> None:
        self._journal.apply(transitions.daemon_secrets_disclosed, names)
