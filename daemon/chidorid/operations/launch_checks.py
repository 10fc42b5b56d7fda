"""Checks that refuse a request at once, where the run that it asks for could only fail later."""

import asyncio
import shutil
from collections.abc import Collection, Sequence

from chidori_journal.errors import Forbidden, Invalid
from chidori_journal.model.facts import Launch, RunPolicy
from chidori_journal.model.sources import Source
from chidorid.launching.host import Host, Survey
from chidorid.launching.launcher import Launcher
from chidorid.launching.programs import Program
from chidorid.operations.arguments import MAX_NAME_CHARACTERS
from chidorid.providers.registry import Providers
from chidorid.settings import Settings


class LaunchChecks:
    """Tells whether the daemon, as it is configured now, could do what is asked. No method changes anything."""

    def __init__(self, launcher: Launcher, providers: Providers, host: Host, settings: Settings) -> None:
        self._launcher = launcher
        self._providers = providers
        self._host = host
        self._settings = settings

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
        """A deployment or a schedule that another host took is not refused for what this one lacks. Its run waits."""
        self._host.check(source, launch, may_wait=self._host.is_from_elsewhere(launch))

    def has_program(self, path: str) -> bool:
        return shutil.which(self._settings.paths.of(path)) is not None

    async def survey(self, source: Source, launch: Launch, arguments: Sequence[str]) -> Survey | None:
        """Return what other hosts must know of an operator's program, or None if there is nothing to find out."""
        if not self._settings.is_shared or self._host.is_from_elsewhere(launch):
            return None
        try:
            self.require_runnable(source, launch)
        except Invalid:  # This is for the start to report, unless it only repeats an earlier one.
            return None
        return await asyncio.to_thread(self._host.survey, Program(source, launch), arguments)
