"""Checks that refuse a request at once, where the run that it asks for could only fail later."""

from collections.abc import Collection

from chidori_journal.errors import Forbidden, Invalid
from chidori_journal.model.facts import Launch, RunPolicy
from chidori_journal.model.sources import Source
from chidorid.launching.launcher import Launcher
from chidorid.launching.runners import Runners
from chidorid.operations.arguments import MAX_NAME_CHARACTERS
from chidorid.providers.registry import Providers


class LaunchChecks:
    """Each method raises if the daemon, as it is configured now, could not do what is asked. None changes anything."""

    def __init__(self, launcher: Launcher, providers: Providers, runners: Runners) -> None:
        self._launcher = launcher
        self._providers = providers
        self._runners = runners

    def require_policy_allowed(self, policy: RunPolicy) -> None:
        if refusal := self._launcher.refusal(policy):
            raise Forbidden(refusal)

    def require_model_available(self, model: str, caller_variables: Collection[str]) -> None:
        """An empty `model` passes. `caller_variables` only improve the error when the daemon lacks an API key."""
        if len(model) > MAX_NAME_CHARACTERS:
            raise Invalid(f"the model's name is over the limit of {MAX_NAME_CHARACTERS} characters")
        if model:
            self._providers.resolve(model, caller_variables)

    def full_model_name(self, model: str, caller_variables: Collection[str]) -> str:
        """As `require_model_available`, and return the name under which the model's replies are recorded."""
        self.require_model_available(model, caller_variables)
        return model and str(self._providers.resolve(model, caller_variables))

    def require_sandbox(self, advice: str) -> None:
        if not self._launcher.layers(isolate=True):
            raise Forbidden(f"this host has no sandbox: {'; '.join(self._launcher.sandbox.support.problems)}; {advice}")

    def require_runnable(self, source: Source, launch: Launch) -> None:
        self._runners.check(source, launch)
