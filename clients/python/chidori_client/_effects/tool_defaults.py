"""Encodes the default arguments of a tool call, which a person who approves the call must see too."""

import inspect
import os
import re
from collections.abc import Container, Mapping
from typing import Any

from chidori_client._codec import values
from chidori_client.errors import InvalidValue

_CREDENTIAL_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW", re.IGNORECASE)
_SHORTEST_CREDENTIAL = 12


def encode_defaults(signature: inspect.Signature, given: Mapping[str, Any], skipped: Container[str]) -> bytes:
    """Encode the defaults of the parameters that are neither given nor skipped, or return b"" if there are none."""
    defaults = {
        name: _shown(parameter.default)
        for name, parameter in signature.parameters.items()
        if parameter.default is not parameter.empty and name not in given and name not in skipped
    }
    return values.encode(defaults, "the defaults") if defaults else b""


def _shown(default: Any) -> Any:
    if isinstance(default, str) and len(default) >= _SHORTEST_CREDENTIAL:
        # Credentials are hidden here. The daemon stores the defaults, and cannot recognize the variables of a process
        # that it did not launch.
        for name in filter(_CREDENTIAL_NAME.search, os.environ):
            if len(secret := os.environ[name]) >= _SHORTEST_CREDENTIAL:
                default = default.replace(secret, f"<${name}>")
    try:
        values.encode(default, "a default")
    except InvalidValue:
        # The repr may hold an address, and a default that changes makes the daemon ask for approval again.
        return f"<{type(default).__qualname__}>"
    return default
