"""The secrets that the daemon itself holds, by the names that their placeholders have."""

from collections.abc import Mapping

from chidori_common.redaction.credentials import credentials_among
from chidorid.redaction.vault import parts_of

_LONGEST_STAND_IN = 20


def of_providers(keys: Mapping[str, str]) -> dict[str, str]:
    """A local server is given a stand-in such as `lm-studio` or `not-needed`, and that is ordinary text."""
    real = {name: key for name, key in keys.items() if len(key) > _LONGEST_STAND_IN or any(map(str.isdigit, key))}
    return parts_of(real)


def of_mcp_server(server: str, settings: Mapping[str, str]) -> dict[str, str]:
    """`settings` are the variables and headers that the server is given, of which only some are secret."""
    tokens = {name: value.removeprefix("Bearer ").removeprefix("Basic ") for name, value in settings.items()}
    return parts_of({f"mcp.{server}.{name}": tokens[name] for name in credentials_among(tokens)})
