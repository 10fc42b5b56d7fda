"""The receivers that the config names, and the signature of Standard Webhooks (standardwebhooks.com)."""

import base64
import binascii
import hashlib
import hmac
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from chidori_journal.errors import Invalid
from chidorid.config import Config, NotifyConfig

_SECRET_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)
ID_BYTES = 8


@dataclass(frozen=True, slots=True)
class Receiver:
    """One `[[notify]]`. Its URL may hold a secret, so only its `origin` is ever shown, and only its `id` is stored."""

    url: str = field(repr=False)
    events: frozenset[str]
    secret: str = field(repr=False)
    secret_variable: str = ""

    @property
    def id(self) -> bytes:
        return hashlib.sha256(self.url.encode()).digest()[:ID_BYTES]

    @property
    def origin(self) -> str:
        url = urlsplit(self.url)
        return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"

    def headers(self, message_id: str, timestamp_s: int, body: bytes) -> dict[str, str]:
        """Return the headers of one attempt. The id stays the same across attempts, and the timestamp does not."""
        signed = b"%b.%d.%b" % (message_id.encode(), timestamp_s, body)
        signature = base64.b64encode(hmac.digest(_key_of(self.secret), signed, "sha256")).decode()
        return {
            "content-type": "application/json",
            "user-agent": "chidorid",
            "webhook-id": message_id,
            "webhook-timestamp": str(timestamp_s),
            "webhook-signature": f"v1,{signature}",
        }


def receivers_of(config: Config, environ: Mapping[str, str], default_secret: Callable[[], str]) -> list[Receiver]:
    """Return the config's receivers, or raise `Invalid`. `default_secret` is called only if one of them names none."""
    receivers: dict[str, Receiver] = {}
    for index, each in enumerate(config.notify):
        setting = f"notify[{index}]"
        if each.url in receivers:
            raise Invalid(f"{setting}.url: an earlier [[notify]] has the same URL; list all its events in one `on`")
        secret = _secret_of(each, setting, environ, default_secret)
        receivers[each.url] = Receiver(each.url, frozenset(each.on), secret, each.secret_env)
    return list(receivers.values())


def _secret_of(config: NotifyConfig, setting: str, environ: Mapping[str, str], default: Callable[[], str]) -> str:
    if config.secret_env:
        setting, secret = f"{setting}.secret_env", environ.get(config.secret_env, "").strip()
        if not secret:
            raise Invalid(f"{setting}: the daemon has no variable {config.secret_env}; set it and restart the daemon")
    elif config.secret:
        setting, secret = f"{setting}.secret", config.secret.get_secret_value()
    else:
        setting, secret = "webhook.secret", default()
    if len(_key_of(secret)) not in _KEY_BYTES:
        example = f'echo "{_SECRET_PREFIX}$(openssl rand -base64 32)"'
        raise Invalid(f"{setting}: a secret is {_SECRET_PREFIX} and 24 to 64 bytes in base64; make one with {example}")
    return secret


def _key_of(secret: str) -> bytes:
    """Return the bytes of a secret, or none if it is malformed."""
    text = secret.removeprefix(_SECRET_PREFIX).rstrip("=")
    with suppress(binascii.Error, ValueError):
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    return b""
