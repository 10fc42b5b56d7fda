"""Finding the errors in a config without starting a daemon."""

from pathlib import Path

from chidorid import systemd
from chidorid.config import Config, load_config
from chidorid.home import new_webhook_secret
from chidorid.notifications.receivers import receivers_of
from chidorid.providers.registry import Providers
from chidorid.settings import Settings


def check_config(path: Path) -> None:
    """Raise `Invalid` if a reload would refuse this config. Nothing is written."""
    check_settings(load_config(path))


def check_settings(config: Config) -> None:
    environ = systemd.environment()
    with config.naming_lines():
        Providers(config, environ)
        receivers_of(config, environ, new_webhook_secret)
        Settings(config, environ)
