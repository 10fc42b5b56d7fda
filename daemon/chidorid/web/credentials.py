"""The credentials that a request carries in its URL, its headers and its cookies.

Credentials say who is asking, not what is asked. So they are blanked before a request is stored, even if the daemon
does not know them as secrets. On replay, a request matches its record with other credentials, or with none.
"""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING
from urllib.parse import unquote_plus

from chidori_common.redaction.credentials import is_credential_header, is_credential_parameter, may_name_a_credential
from chidori_common.redaction.placeholders import BLANK, PLACEHOLDER
from chidorid.web.named_secrets import REFERENCE

if TYPE_CHECKING:
    from yarl import URL

_QUERY_PAIR = re.compile(r"(?<=[?&])([^?&=#]+)=([^&#]*)")
# These are sent, but differ from one time to the next, and so are neither recorded nor matched.
_VOLATILE = re.compile(
    r"user-agent|date|traceparent|tracestate|baggage|sentry-trace|(x-)?(request-id|idempotency-key)|x-stainless-.*"
    r"|accept-encoding|connection|content-length|transfer-encoding|host"
)


def credentials_in(url: "URL", headers: Mapping[str, str]) -> dict[str, str]:
    """Return the credentials of a request, each by the name of the place where it is."""
    found = {}
    if url.raw_user or url.raw_password:
        found["password"] = url.password or url.user or ""
        found["login"] = base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
    pairs = (map(unquote_plus, pair) for pair in _QUERY_PAIR.findall(f"?{url.raw_query_string}"))
    found |= {name: value for name, value in pairs if _is_blanked_field(name, value)}
    return found | {name: value for name, value in _header_values(headers) if _is_blanked_header(name, value)}


def stored_url(url: "URL") -> str:
    """Return the URL without its user, its password and its fragment, and with its query's credentials blanked."""
    bare = str(url.with_user(None).with_fragment(None).with_query(None))
    return _blank_query(f"{bare}?{url.raw_query_string}") if url.raw_query_string else bare


def stored_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers to record: in lower case, with credentials blanked, and without the volatile ones."""
    kept = {}
    for name, value in ((name.lower(), value) for name, value in headers.items()):
        scheme, token = _scheme_and_token(name, value)
        if name == "cookie":
            cookies = _cookies(value)
            kept[name] = "; ".join(f"{key}={BLANK if _is_blanked_header(key, each) else each}" for key, each in cookies)
        elif _is_blanked_header(name, token):
            kept[name] = f"{scheme} {BLANK}" if scheme.isalpha() else BLANK
        elif not _VOLATILE.fullmatch(name):
            kept[name] = _blank_query(value) if name == "referer" else value
    return kept


def same_url(recorded: str, issued: str) -> bool:
    """Compare two stored URLs. A value that the record has blanked matches any."""
    return bool(re.fullmatch(re.escape(recorded).replace(re.escape(f"={BLANK}"), "=[^&]*"), issued))


def same_headers(recorded: Mapping[str, str], issued: Mapping[str, str], *, omits_credentials: bool) -> bool:
    """Compare two sets of stored headers.

    With `omits_credentials` the record is of format 1, which left out every header that might hold a credential.
    """
    for name in recorded.keys() | issued.keys():
        old, new = recorded.get(name), issued.get(name)
        if name == "cookie":  # A cookie may have expired by the time of a replay.
            before, now = dict(_cookies(old or "")), dict(_cookies(new or ""))
            is_same = all(before[key] in (now[key], BLANK) for key in before.keys() & now.keys())
        elif old is None or new is None:
            is_same = _is_secret(old or new or "") or (
                omits_credentials and old is None and may_name_a_credential(name)
            )
        else:
            is_same = old.endswith(BLANK) or same_url(old, new)
        if not is_same:
            return False
    return True


def _is_secret(stored: str) -> bool:
    token = stored.rpartition(" ")[2]
    return token == BLANK or bool(PLACEHOLDER.fullmatch(token.encode()))


def _blank_query(url: str) -> str:
    return _QUERY_PAIR.sub(
        lambda pair: f"{pair[1]}={BLANK}" if _is_blanked_field(*map(unquote_plus, pair.groups())) else pair[0], url
    )


def _header_values(headers: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, value in ((name.lower(), value) for name, value in headers.items()):
        yield from _cookies(value) if name == "cookie" else [(name, _scheme_and_token(name, value)[1])]


def _scheme_and_token(name: str, value: str) -> tuple[str, str]:
    """Split a header's value into its scheme and its credential, which in `Authorization` may have spaces."""
    scheme, _, token = value.strip().partition(" ")
    if not (name.endswith("authorization") and scheme.isalpha() and token):
        scheme, _, token = value.strip().rpartition(" ")
    return scheme, token


def _cookies(header: str) -> list[tuple[str, str]]:
    pairs = (cookie.strip().partition("=") for cookie in header.split(";") if cookie.strip())
    return [(name, value) for name, _, value in pairs]


def _is_blanked_field(name: str, value: str) -> bool:
    return is_credential_parameter(name, value) and not _names_a_secret(value)


def _is_blanked_header(name: str, value: str) -> bool:
    return is_credential_header(name, value) and not _names_a_secret(value)


def _names_a_secret(value: str) -> bool:
    """Whether `value` only stands for a secret. That is safe to store, and shows which secret was sent."""
    return bool(REFERENCE.fullmatch(value) or PLACEHOLDER.fullmatch(value.encode()))
