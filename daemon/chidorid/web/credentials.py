"""Keeping credentials out of the journal."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING
from urllib.parse import quote, quote_plus, unquote_plus, urlsplit

import orjson

if TYPE_CHECKING:
    from yarl import URL

REDACTED = "[redacted]"
# What an agent writes where the daemon is to fill in one of its own secrets.
PLACEHOLDER = re.compile(r"__secret_([A-Za-z0-9]+(?:[-_][A-Za-z0-9]+)*)__")
QUERY_PAIR = re.compile(r"(?<=[?&])([^?&=#]+)=([^&#]*)")

_STRONG = re.compile(
    r"\b(authorization|authentication|cookie|pwd|jwt|sig|signature|credentials?)\b"
    r"|(api|access|secret|private|auth|app|subscription|license|client) ?key|token\b|secret|passw"
)
_HARMLESS = re.compile(r"\b(page|next|continuation|pagination|sync|idempotency) ?(token|key)$")
# These may as well name a file or a record, so their values must look the part too.
_WEAK = re.compile(r"\b(key|auth|sid|session|sessionid)\b")
_OPAQUE = re.compile(r"(?=.*[\dA-Z])[\w+=~%-]{10,}|[\w+=~%-]{20,}")
_URL_HEADERS = ("location", "content-location", "referer")
# These are sent, but differ from one time to the next, and so are neither recorded nor matched.
_VOLATILE = re.compile(
    r"user-agent|date|traceparent|tracestate|baggage|sentry-trace|(x-)?(request-id|idempotency-key)|x-stainless-.*"
    r"|accept-encoding|connection|content-length|transfer-encoding|host"
)
_SHORTEST = 6  # A shorter value is a placeholder, and blanking it would garble what it occurs in.
_KEPT = 1000


def is_sensitive(name: str) -> bool:
    return _is_strong(name) or bool(_WEAK.search(_words(name)))


def _is_strong(name: str) -> bool:
    return bool(_STRONG.search(_HARMLESS.sub("", _words(name))))


def _words(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _is_credential(name: str, value: str) -> bool:
    if re.fullmatch(rf"(\w+ )?{PLACEHOLDER.pattern}", value):
        return False
    is_weak = _WEAK.search(_HARMLESS.sub("", _words(name)))
    return _is_strong(name) or bool(is_weak and (value == REDACTED or _OPAQUE.fullmatch(value.rpartition(" ")[2])))


class Vault:
    """The credentials that one run is known to hold. It lives in memory only."""

    def __init__(self) -> None:
        self._known: dict[str, None] = {}
        self._withheld: dict[tuple[str, str], str] = {}  # by host and name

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
        bare = url.with_user(None).with_fragment(None).with_query(None)
        return self._redact_query(url.raw_host or "", f"{bare}{'?' * bool(url.raw_query_string)}{url.raw_query_string}")

    def redact_request(self, headers: Mapping[str, str]) -> dict[str, str]:
        """A credential is left out altogether, so that a replay matches whether it has one or not."""
        kept = {}
        for name, value in ((name.lower(), value) for name, value in headers.items()):
            if name == "cookie":
                for cookie, _, secret in (each.strip().partition("=") for each in value.split(";")):
                    self._learn_cookie(cookie, secret)
            elif _is_credential(name, value):
                self.learn([value, value.rpartition(" ")[2]])
            elif not _VOLATILE.fullmatch(name):
                kept[name] = self._redact_query("", value) if name in _URL_HEADERS else value
        return kept

    def redact_response(self, host: str, headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
        kept = []
        for name, value in headers:
            if name == "set-cookie":
                pair, semicolon, attributes = value.partition(";")
                cookie, _, secret = pair.strip().partition("=")
                self._withhold(host, cookie, secret)
                self._learn_cookie(cookie, secret)
                value = f"{cookie}={REDACTED}{semicolon}{attributes}"
            elif name in _URL_HEADERS:
                value = self._redact_query(urlsplit(value).hostname or host, value)
            elif _is_credential(name, value):
                self._withhold(host, name, value)
                value = REDACTED
            kept.append((name, value))
        return [(name, self.scrub(value)) for name, value in kept]

    def restore(self, host: str, name: str, value: str) -> str:
        """A header or a query's value that the agent was given without its content, and sends back so."""
        if name == "cookie":
            cookies = (cookie.strip().partition("=") for cookie in value.split(";"))
            return "; ".join(
                f"{cookie}={self.restore(host, cookie, each)}" for cookie, _, each in cookies if cookie != "cookie"
            )
        return self._withheld.get((host, name), "") if unquote_plus(value).strip('"') == REDACTED else value

    def _redact_query(self, host: str, url: str) -> str:
        def redacted(found: re.Match[str]) -> str:
            name, value = found[1], found[2]
            if not _is_credential(unquote_plus(name), unquote_plus(value)):
                return found[0]
            self._withhold(host, name, value)
            self.learn([value, unquote_plus(value)])
            return f"{name}={REDACTED}"

        return QUERY_PAIR.sub(redacted, url)

    def _withhold(self, host: str, name: str, value: str) -> None:
        if unquote_plus(value) != REDACTED and (len(self._withheld) < _KEPT or (host, name) in self._withheld):
            self._withheld[host, name] = value

    def _learn_cookie(self, name: str, value: str) -> None:
        """Not every cookie is a secret, and blanking `lang=english` would garble each page that has that word."""
        if is_sensitive(name) or _OPAQUE.fullmatch(value):
            self.learn([value])
