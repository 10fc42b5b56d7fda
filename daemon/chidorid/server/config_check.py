"""Finding the errors in a config without starting a daemon."""

from contextlib import closing
from pathlib import Path

from chidori_journal.errors import Invalid
from chidorid import systemd
from chidorid.config import Config, StoreConfig, load_config
from chidorid.extras import require_postgres_driver
from chidorid.home import new_webhook_secret
from chidorid.notifications.receivers import receivers_of
from chidorid.providers.registry import Providers
from chidorid.settings import Settings


def check_config(path: Path) -> None:
    """Raise if a reload would refuse this config, or a start would refuse its database. Nothing is written."""
    config = load_config(path)
    check_settings(config)
    if config.store:
        _check_database(config, config.store)


def _check_database(config: Config, settings: StoreConfig) -> None:
    require_postgres_driver()
    from chidori_journal.storage.postgres import schema
    from chidori_journal.storage.postgres.connection import Connection
    from chidorid.maintenance.database.url import address_of

    with config.naming_lines():
        address = address_of(settings, systemd.environment())
    with closing(Connection(address)) as connection:
        schema.check(connection)


def check_settings(config: Config) -> None:
    environ = systemd.environment()
    with config.naming_lines():
        require_no_secret_for_runs(config, Providers(config, environ))
        receivers_of(config, environ, new_webhook_secret)
        Settings(config, environ)


def require_no_secret_for_runs(config: Config, providers: Providers) -> None:
    """Raise `Invalid` if `runs.env` lists a variable that holds one of the daemon's own secrets."""
    own = {*providers.keys(), "CHIDORI_TOKEN", "PGPASSWORD", config.store.url_env if config.store else ""}
    own |= {each.env for each in config.secrets.values()} | {each.secret_env for each in config.notify}
    if listed := sorted(own.intersection(config.runs.env or ())):
        raise Invalid(
            f"runs.env: {listed[0]} is one of the daemon's own secrets, which no run may have; "
            "take it off the list, and give runs their own value under another name"
        )
