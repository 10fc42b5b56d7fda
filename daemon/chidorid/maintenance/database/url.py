"""Finding the shared store's address in the config or the environment."""

import os
import ssl
from collections.abc import Mapping

from chidori_journal.errors import Invalid
from chidori_journal.storage.postgres.connection import Address
from chidori_proto.discovery import is_loopback
from chidorid.config import StoreConfig


def address_of(settings: StoreConfig, environ: Mapping[str, str]) -> Address:
    setting = "store.url" if settings.url else "store.url_env"
    url = settings.url.get_secret_value() if settings.url else environ.get(settings.url_env, "").strip()
    if not url:
        raise Invalid(f"{setting}: the daemon has no variable or credential {settings.url_env}")
    try:
        address = address_from(url, environ)
    except Invalid as error:
        raise Invalid(f"{setting}: {error}") from None
    if not address.password and (password := environ.get("PGPASSWORD")):  # It may be a credential of systemd.
        address.parameters["password"] = password
    return address


def address_from(url: str, environ: Mapping[str, str]) -> Address:
    """Unless told otherwise, require a checked certificate of any server on another machine.

    libpq's own default would send the password, and every run, to whoever answers at that address.
    """
    address = Address(url)

    def setting(name: str) -> str:
        return str(address.parameters.get(name) or environ.get(f"PG{name.upper()}", ""))

    hosts = (setting("hostaddr") or setting("host")).split(",")
    if setting("sslmode") or setting("service") or all(map(_is_on_this_machine, hosts)):
        return address
    address.parameters["sslmode"] = "verify-full"
    address.tls_advice = (
        "a server on another machine needs a certificate that can be checked, so name its authority's file with "
        "sslrootcert= in the URL, or on a network that you trust add sslmode=prefer"
    )
    has_own_roots = setting("sslrootcert") or os.path.isfile(os.path.expanduser("~/.postgresql/root.crt"))
    if not has_own_roots and (system_roots := ssl.get_default_verify_paths().cafile):
        address.parameters["sslrootcert"] = system_roots
    return address


def _is_on_this_machine(host: str) -> bool:
    return host[:1] in ("", "/", "@") or is_loopback(host) or is_loopback(f"[{host}]")
