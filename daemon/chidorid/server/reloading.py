"""Reading the config again while the daemon serves."""

from collections.abc import Callable, Mapping

import structlog

from chidori_journal.errors import ChidoriError
from chidorid import systemd
from chidorid.api.grpc.server import largest_message_bytes
from chidorid.config import Config, load_config
from chidorid.home import Home
from chidorid.launching.launcher import Launcher
from chidorid.launching.runners import Runners
from chidorid.maintenance.retention import Retention
from chidorid.notifications.notifier import Notifier
from chidorid.notifications.receivers import Receiver, receivers_of
from chidorid.providers.registry import Providers
from chidorid.rate_limits.limiter import Limiter
from chidorid.redaction import daemon_secrets
from chidorid.redaction.vault import parts_of
from chidorid.runs.resources.environments import Environments
from chidorid.scheduling.leases import LeaseTracker
from chidorid.scheduling.queues.dispatcher import Dispatcher
from chidorid.server.config_check import require_no_secret_for_runs
from chidorid.settings import Settings

log = structlog.get_logger(__name__)


class Reloader:
    """Hands a new config to every object that depends on it. A config with an error changes nothing."""

    def __init__(
        self,
        home: Home,
        first_config: Config,
        other_secrets: Mapping[str, str],
        *,
        settings: Settings,
        providers: Providers,
        limiter: Limiter,
        notifier: Notifier,
        environments: Environments,
        runners: Runners,
        launcher: Launcher,
        leases: LeaseTracker,
        dispatcher: Dispatcher,
        retention: Retention,
    ) -> None:
        self._retention = retention
        self._home = home
        self._first_config = first_config
        self._other_secrets = other_secrets
        self._settings = settings
        self._providers = providers
        self._limiter = limiter
        self._notifier = notifier
        self._environments = environments
        self._runners = runners
        self._launcher = launcher
        self._leases = leases
        self._dispatcher = dispatcher

    def reload(self) -> list[str]:
        """Apply the config file and the environment, and return the changed settings that need a restart."""
        first = self._first_config
        path, environ = first.path or self._home.path / "config.toml", systemd.environment()
        config = load_config(path) if first.path or path.exists() else Config()
        with config.naming_lines():
            providers = Providers(config, environ)
            receivers = receivers_of(config, environ, self._home.webhook_secret)
            require_no_secret_for_runs(config, providers)
            self._settings.configure(config, environ)  # This is the last step that can fail.
        withhold_secrets(self._environments, environ, self._settings, providers, receivers, self._other_secrets)
        self._providers.reconfigure(providers)
        self._limiter.configure(self._settings.rate_limits)
        self._notifier.configure(receivers)
        self._runners.configure(config.runners)
        self._launcher.configure(config)
        self._leases.extend_to_new_ttl()
        self._dispatcher.reconfigure()
        self._retention.start()
        changed = config.changes_that_need_a_restart(first)
        if largest_message_bytes(config) > largest_message_bytes(first):
            changed.append("limits.value_bytes")  # gRPC fixes its limit when the server is made.
        log.info("reloaded", needs_restart=changed)
        return changed


def reload_or_log(reload: Callable[[], object]) -> None:
    """Reload for SIGHUP, whose sender gets no answer and so cannot be told of an error."""
    try:
        reload()
    except (ChidoriError, OSError) as error:
        log.error("cannot reload; the config stays as it was", error=str(error))


def withhold_secrets(
    environments: Environments,
    environ: Mapping[str, str],
    settings: Settings,
    providers: Providers,
    receivers: list[Receiver],
    other_secrets: Mapping[str, str],
) -> None:
    """Split the daemon's environment into what agents may have, and the keys and secrets that they may not."""
    keys, named = providers.keys(), settings.named_secrets
    signing = {each.secret_variable or f"notify.{index}": each.secret for index, each in enumerate(receivers)}
    hidden = {*keys, *named.variables, *signing, *other_secrets}
    environments.configure(
        {name: value for name, value in environ.items() if name not in hidden},
        daemon_secrets.of_providers(keys) | parts_of(named.by_variable | signing) | dict(other_secrets),
        # Another host's variable of the same name may mean something else, so there the operator must list each.
        settings.runs.env or () if settings.is_shared else settings.runs.env,
    )
