"""Finding the secrets among the daemon's own settings. Each is returned under the name of its placeholder."""

from collections.abc import Mapping

from chidori_common.redaction.credentials import credentials_among
from chidorid.redaction.vault import parts_of

_LONGEST_DUMMY_KEY = 20


def of_providers(keys: Mapping[str, str]) -> dict[str, str]:
    """Return the providers' keys, without dummy keys for local servers, such as `not-needed`."""
    real = {name: key for name, key in keys.items() if len(key) > _LONGEST_DUMMY_KEY or any(map(str.isdigit, key))}
    return parts_of(real)


def of_mcp_server(server: str, settings: Mapping[str, str]) -> dict[str, str]:
    """Return the credentials among `settings`, the variables and headers that an MCP server is given."""
    tokens = {name: value.removeprefix("Bearer ").removeprefix("Basic ") for name, value in settings.items()}
    return parts_of({f"mcp.{server}.{name}": tokens[name] for name in credentials_among(tokens)})


def of_store(url_variable: str, password: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the database's password, and its URL if a variable has it."""
    secrets = {"PGPASSWORD": password or environ.get("PGPASSWORD", ""), url_variable: environ.get(url_variable, "")}
    return parts_of({name: value for name, value in secrets.items() if value})
