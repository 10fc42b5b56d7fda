"""Finding the shared store's address in the config or the environment."""

from collections.abc import Mapping

from chidori_journal.errors import Invalid
from chidori_journal.storage.postgres.connection import Address
from chidorid.config import StoreConfig


def address_of(settings: StoreConfig, environ: Mapping[str, str]) -> Address:
    setting = "store.url" if settings.url else "store.url_env"
    url = settings.url.get_secret_value() if settings.url else environ.get(settings.url_env, "").strip()
    if not url:
        raise Invalid(f"{setting}: the daemon has no variable or credential {settings.url_env}")
    try:
        address = Address(url)
    except Invalid as error:
        raise Invalid(f"{setting}: {error}") from None
    if not address.password and (password := environ.get("PGPASSWORD")):  # It may be a credential of systemd.
        address.parameters["password"] = password
    return address
