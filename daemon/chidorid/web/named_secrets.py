"""The `[secrets]` of the config, which agents can use in requests without ever seeing them."""

import re
from collections.abc import Callable, Mapping

from chidori_journal.errors import Forbidden
from chidorid.config import Config, SecretConfig
from chidorid.policy.rules import Url, host_matches

# What an agent writes where the daemon is to fill in one of its own secrets.
REFERENCE = re.compile(r"__secret_([A-Za-z0-9]+(?:[-_][A-Za-z0-9]+)*)__")


class NamedSecrets:
    """Holds the values of the secrets, and gives each only to requests for the hosts that it lists."""

    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        self.variables = {secret.env for secret in config.secrets.values()}
        self._hosts = {name: [host.lower() for host in secret.hosts] for name, secret in config.secrets.items()}
        self._values = {name: _value(name, secret, config, environ) for name, secret in config.secrets.items()}
        self.by_variable = {
            config.secrets[name].env or f"secrets.{name}": value for name, value in self._values.items() if value
        }

    def fill(self, text: str, url: Url, *, is_named: bool, encode: Callable[[str], str] = str) -> str:
        """Replace each reference in `text` with its secret, or raise `Forbidden` if it may not go to `url`.

        `is_named` says that a policy rule names this host, which allows sending a secret over plain HTTP.
        """

        def value(found: re.Match[str]) -> str:
            name = found[1]
            if not self._values.get(name):
                raise Forbidden(f"the daemon has no secret {name!r}; add it under [secrets] in its config")
            if not any(host_matches(url.host, host) for host in self._hosts[name]):
                raise Forbidden(f"the secret {name!r} may go only to {', '.join(self._hosts[name])}")
            if url.scheme != "https" and not is_named:
                raise Forbidden(f"the secret {name!r} may not go over plain HTTP; use https")
            return encode(self._values[name])

        return REFERENCE.sub(value, text)


def _value(name: str, secret: SecretConfig, config: Config, environ: Mapping[str, str]) -> str:
    if secret.file:
        return config.read(secret.file, f"secrets.{name}.file").decode("utf-8-sig", "replace").strip()
    return secret.value.get_secret_value() if secret.value else environ.get(secret.env, "").strip()
