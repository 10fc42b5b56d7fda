"""Keeping credentials out of the journal."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote, quote_plus, unquote_plus

import orjson

if TYPE_CHECKING:
    from yarl import URL

REDACTED = "[redacted]"
# What an agent writes where the daemon is to fill in one of its own secrets.
PLACEHOLDER = re.compile(r"__secret_([A-Za-z0-9]+(?:[-_][A-Za-z0-9]+)*)__")

_SENSITIVE = re.compile(
    r"(^|[^a-z])(auth|authorization|authentication|cookie|sig|sid|session|pwd|jwt|key)([^a-z]|$)"
    r"|(api|access|secret|private|auth|app)key|token(?!s)|secret|passw|signature|credential|sessionid"
)
_HARMLESS = re.compile(r"page|next|cursor|continuation|sync|idempotency|ratelimit")
# These are sent, but differ from one time to the next, and so are neither recorded nor matched.
_VOLATILE = re.compile(
    r"user-agent|date|traceparent|tracestate|baggage|sentry-trace|(x-)?(request-id|idempotency-key)|x-stainless-.*"
    r"|accept-encoding|connection|content-length|transfer-encoding|host"
)
_SHORTEST = 6  # A shorter value is a placeholder, and blanking it would garble what it occurs in.
_KEPT = 1000


def is_sensitive(name: str) -> bool:
    return bool(_SENSITIVE.search(name.lower())) and not _HARMLESS.search(name.lower())


def _is_credential(name: str, value: str) -> bool:
    return is_sensitive(name) and not re.fullmatch(rf"(\w+ )?{PLACEHOLDER.pattern}", value)


class Vault:
    """The credentials that one run is known to hold. It lives in memory only."""

    def __init__(self) -> None:
        self._known: dict[str, None] = {}
        self._cookies: dict[tuple[str, str], str] = {}  # by host and name

    def learn(self, secrets: Iterable[str]) -> None:
        for secret in (secret for secret in secrets if len(secret) >= _SHORTEST and REDACTED not in secret):
            for form in (secret, quote(secret, safe=""), quote_plus(secret), orjson.dumps(secret).decode()[1:-1]):
                self._known.pop(form, None)
                self._known[form] = None
        while len(self._known) > _KEPT:
            del self._known[next(iter(self._known))]

    def scrub(self, text: str) -> str:
        for secret in sorted(self._known, key=len, reverse=True):
            text = text.replace(secret, REDACTED)
        return text

    def scrub_bytes(self, data: bytes) -> bytes:
        for secret in sorted(self._known, key=len, reverse=True):
            data = data.replace(secret.encode(), REDACTED.encode())
        return data

    def safe_length(self, data: bytes) -> int:
        """How much of a stream's scrubbed text can go out: the rest may be the start of a secret."""
        starts = (secret.encode()[:length] for secret in self._known for length in range(1, len(secret.encode())))
        return len(data) - max((len(start) for start in starts if data.endswith(start)), default=0)

    def redact_url(self, url: "URL") -> str:
        if url.raw_user or url.raw_password:
            pair = f"{url.user or ''}:{url.password or ''}"
            self.learn([url.password or url.user or "", base64.b64encode(pair.encode()).decode()])
        pairs = []
        for pair in url.raw_query_string.split("&") if url.raw_query_string else ():
            name, _, value = map(unquote_plus, pair.partition("="))
            if _is_credential(name, value):
                self.learn([value, pair.partition("=")[2]])
                pair = f"{pair.partition('=')[0]}={REDACTED}"
            pairs.append(pair)
        return str(url.with_user(None).with_fragment(None).with_query(None)) + "?" * bool(pairs) + "&".join(pairs)

    def redact_request(self, headers: Mapping[str, str]) -> dict[str, str]:
        """A credential is left out altogether, so that a replay matches whether it has one or not."""
        kept = {}
        for name, value in ((name.lower(), value) for name, value in headers.items()):
            if name == "cookie":
                self.learn(cookie.partition("=")[2].strip() for cookie in value.split(";"))
            elif _is_credential(name, value):
                self.learn([value, value.rpartition(" ")[2]])
            elif not _VOLATILE.fullmatch(name):
                kept[name] = value
        return kept

    def redact_response(self, host: str, headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        kept = []
        for name, value in headers:
            if name == "set-cookie":
                pair, semicolon, attributes = value.partition(";")
                cookie, _, secret = pair.strip().partition("=")
                self._cookies[host, cookie] = secret
                self.learn([secret])
                value = f"{cookie}={REDACTED}{semicolon}{attributes}"
            elif is_sensitive(name):
                value = REDACTED
            kept.append((name, value))
        return [(name, self.scrub(value)) for name, value in kept]

    def restore_cookies(self, host: str, header: str) -> str:
        """The agent was given cookies without their values, and sends them back so."""
        cookies = (cookie.strip().partition("=") for cookie in header.split(";"))
        return "; ".join(
            f"{name}={self._cookies.get((host, name), '') if value.strip(chr(34)) == REDACTED else value}"
            for name, _, value in cookies
        )
