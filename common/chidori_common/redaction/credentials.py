"""Decides whether a variable, a header or a field holds a credential.

A name never decides alone: the value must look like a credential too. Redacting an ordinary value would let two
different requests match on replay, or hide part of what a person approves.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

_SHORTEST = 8
_ORDINARY = re.compile(r"(?!\d{20})[\d.,:+-]+|[A-Z]?[a-z]{1,15}|[A-Z]{1,15}")  # a number, a date or one word
_ACCOUNT_ADDRESS = re.compile(r"0x[\da-fA-F]{40}")  # a blockchain address, which is public
_LONG_WORD = re.compile(r"[A-Za-z\d]{16,}")
_RUN_OF_ONE_KIND = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
_UUID = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", re.IGNORECASE)
_KNOWN_PREFIX = re.compile(r"(AIza|sk-|[sr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|eyJ)[\w.-]{20,}")

# The last words of a name that can mean nothing but a credential.
_CREDENTIAL_NAME = re.compile(
    r"(authorization|authentication|passw(or)?d|passphrase|\bpwd|secret|credentials?|\bjwt|(amz|goog) signature"
    r"|(api|access|secret|private|auth|app|subscription|client|master|signing|license|account) ?key"
    r"|(api|access|auth|refresh|\bid|bearer|session|security|private|bot|csrf|xsrf) ?token)$"
)
# Words that often name a credential, but as often something harmless: a crypto token, or the key of a record.
_SUSPECT_NAME = re.compile(
    r"secret|passw|token\b|key\b|\bseed phrase"
    r"|\b(auth|cookie|creds|dsn|mnemonic|pass|pat|pw|sessionid|session|sid|sig|webhook)\b"
)
# In a query, these names as often say which secret or which payment the request is about.
_SUBJECT_NAME = re.compile(r"secret|credentials?|authorization|authentication")
# Tokens and keys that locate something, and grant no access.
_POSITION_NAME = re.compile(
    r"\b(page|next|continuation|pagination|sync|idempotency|cache|partition|public) ?(token|key)$"
    r"|\b(sort|primary|foreign|row|object|s3|file|issue|project|space) ?key$"
)
# A name that ends in one of these words describes a credential or identifies something, and does not hold one.
_DESCRIPTIVE_NAME = re.compile(
    r"\b(account|address|algorithm|audience|backend|bucket|column|commit|digest|dir|domain|email|endpoint|field|file"
    r"|format|hash|header|host|(?<!secret )id|issuer|limit|method|mode|model|name|path|prefix|project|provider|region"
    r"|^pwd|rev|revision|scheme|scopes?|sha|strategy|symbol|table|tag|timeout|ttl|type|user|username|uuid|version"
    r"|wallet)$"
)
_PATH = re.compile(r"[.~]?/[\w./ :@~-]*")
# A named value in a connection string, a list of headers or JSON.
_SETTING = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]+)(?:"\s*:\s*|\s*=\s*)(?P<value>"(?:[^"\\]|\\.)*"|'[^']*'|[^\s;,&"']+)"""
)
# Secrets that the text around them gives away: after `Bearer`, in a PEM block, or in a DSN that is not a valid URL.
_MARKED = re.compile(
    r"(?:^|[=:] ?)(?:Bearer|Basic) (?=\S*[\d=]|\S{20})([\w+/=.~-]+)(?=$|[,;])"
    r"|-----BEGIN [A-Z\d ]*PRIVATE KEY-----(?:\s|\\n)*([^-]+?)(?:\s|\\n)*-----"
    r"|^[\w.-]+:(\S+)@(?:tcp|unix)\(|^(?!https?:)[a-z][a-z\d+.-]*://[^/:@\s]*:(?!\d+/)([^@\s]*[/?#][^@\s]*)@"
)
_PART_SUFFIX = re.compile(r"\.password\d*$")
_BASE64 = re.compile(r"(?!/(etc|home|opt|run|tmp|usr|var)/)[A-Za-z\d/]+")
_URL = re.compile(r"(?P<scheme>[a-z][a-z\d+.:-]*)://(?:(?P<login>[^/?#\s]*)@)?(?P<host>[^/?#\s]*)(?P<rest>\S*)")


class Credential(NamedTuple):
    """The secrets in one environment variable.

    `parts` has each secret by the name of its placeholder. `dummy` is a harmless value with the same shape as the
    variable's, for replaying a run where the variable is not set.
    """

    parts: dict[str, str]
    dummy: str


def is_distinctive(value: str) -> bool:
    """Return whether a value is unusual enough to search for. `postgres` and `100000` occur in text by chance."""
    return len(value) >= _SHORTEST and not _ORDINARY.fullmatch(value)


def looks_random(value: str) -> bool:
    """Return whether a value has a known key's prefix, or a long word that keeps mixing digits and letter cases."""
    words = _LONG_WORD.findall(value)
    return bool(_KNOWN_PREFIX.match(value)) or any(
        len(_RUN_OF_ONE_KIND.findall(each)) * 3.5 > len(each) for each in words
    )


def may_name_a_credential(name: str) -> bool:
    """Return whether a name is one under which a credential may be found. Its value must still be checked."""
    words = _words(name)
    return bool(_CREDENTIAL_NAME.search(words) or (_SUSPECT_NAME.search(words) and not _POSITION_NAME.search(words)))


def is_credential_field(name: str, value: str) -> bool:
    """Return whether a query parameter or an object's field certainly holds a credential."""
    words = _words(name)
    if _KNOWN_PREFIX.fullmatch(value):
        return not _POSITION_NAME.search(words) and may_name_a_credential(name)
    if not _CREDENTIAL_NAME.search(words) or not is_distinctive(value):
        return False
    # `secret=prod-db` may well name the secret that a request is about.
    return not words.endswith("secret") or any(map(str.isdigit, value))


def is_credential_parameter(name: str, value: str) -> bool:
    """Return whether a query parameter identifies the caller, unlike `secret=prod-db-2`, which names what is wanted."""
    return is_credential_field(name, value) and (looks_random(value) or not _SUBJECT_NAME.fullmatch(_words(name)))


def is_credential_header(name: str, value: str) -> bool:
    """Return whether a header or a cookie identifies the caller, rather than saying what is wanted."""
    words = _words(name)
    if is_credential_field(name, value):
        return True
    if not may_name_a_credential(name) or not is_distinctive(value) or _DESCRIPTIVE_NAME.search(words):
        return False
    if _ACCOUNT_ADDRESS.fullmatch(value):
        return False
    if looks_random(value) or words.endswith(("sid", "session", "sessionid")):
        return True
    if words.endswith("token"):  # Plain words, such as `wrapped-ether`, name a token of another kind.
        return not re.fullmatch(r"[A-Z]?[a-z]+([._-][A-Z]?[a-z]+)?|[A-Z]+([._-][A-Za-z]+)?", value)
    return bool(_UUID.fullmatch(value)) and not words.endswith("key")


def credentials_among(variables: Mapping[str, str], certain: Collection[str] = ()) -> dict[str, Credential]:
    """Return the credentials among environment variables. A variable named in `certain` is one, whatever it holds."""
    found: dict[str, Credential] = {}
    dummies: dict[str, str] = {}

    def dummy_of(name: str, secret: str) -> str:
        """Give equal secrets equal dummies, since a placeholder can name only one of the variables that hold them."""
        return dummies.setdefault(secret, dummy_for(name))

    for name, value in variables.items():
        if credential := _credential(name, value.strip(), name in certain, partial(dummy_of, name)):
            found[name] = credential
    return found


def dummy_for(name: str) -> str:
    return f"dummy-{re.sub(r'[^A-Za-z0-9_]', '-', name)}-value"


def variable_of(part: str) -> str:
    """Return the name of the variable that a secret part belongs to: `DATABASE_URL` for `DATABASE_URL.password`."""
    return _PART_SUFFIX.sub("", part)


def _credential(name: str, value: str, is_certain: bool, dummy_of: Callable[[str], str]) -> Credential | None:
    if (url := _URL.fullmatch(value)) and (credential := _credential_in_url(name, url, is_certain, dummy_of)):
        return credential
    if inner := list(_secrets_inside(value)):
        return Credential(_parts(name, value, inner), dummy_of(value))
    is_descriptive = _DESCRIPTIVE_NAME.search(_words(name)) and not _KNOWN_PREFIX.fullmatch(value)
    is_path = _PATH.fullmatch(value) and not (looks_random(value) and _BASE64.fullmatch(value))
    is_token = looks_random(value) and not re.search(r"\s", value)
    is_public = url or is_descriptive or is_path or _ACCOUNT_ADDRESS.fullmatch(value)
    is_likely = not is_public and (may_name_a_credential(name) or is_token)
    return Credential({name: value}, dummy_of(value)) if is_certain or (is_likely and is_distinctive(value)) else None


def _credential_in_url(
    name: str, url: re.Match[str], is_certain: bool, dummy_of: Callable[[str], str]
) -> Credential | None:
    """Return the secrets in a URL. Those of HTTP never include the host, so a person can see where a request goes."""
    scheme, login, host, rest = url["scheme"], url["login"] or "", url["host"], url["rest"]
    user, _, password = login.partition(":")
    inner = list(_secrets_inside(url[0]))
    if scheme not in ("http", "https"):
        if not (password or is_certain or inner):
            return None
        password = unquote(password)
        parts = _parts(name, url[0], [password, *inner] if password else inner)
        return Credential(parts, f"{scheme}://dummy:{dummy_of(password or url[0])}@dummy.invalid/{dummy_of(url[0])}")
    if password or looks_random(user):
        dummy_login = f"{user}:{dummy_of(password)}" if password else dummy_of(user)
        parts = _parts(name, password or user, inner)
        for part, secret in list(parts.items())[1:]:  # The dummy is stored, so it must hold no secret.
            rest = rest.replace(secret, dummy_for(part))
        return Credential(parts, f"{scheme}://{dummy_login}@{host}{rest}")
    is_named = is_certain or _words(name).removesuffix(" url").endswith(("webhook", "hook", "secret"))
    if rest.startswith(("/", "?")) and is_distinctive(rest[1:]) and (is_named or inner or looks_random(rest)):
        return Credential(_parts(name, rest[1:], inner), f"{scheme}://{host}{rest[0]}{dummy_of(rest[1:])}")
    return None


def _secrets_inside(value: str) -> Iterator[str]:
    """Yield the secrets that a program would parse out of a longer value, such as a connection string."""
    for setting in _SETTING.finditer(value):
        text = setting["value"]
        if text.startswith('"'):
            with suppress(ValueError):
                text = json.loads(text)
        if is_credential_field(setting["name"], text := text.strip("'\"")) and not _PATH.fullmatch(text):
            yield text
    yield from filter(is_distinctive, ("".join(groups) for groups in _MARKED.findall(value)))


def _parts(name: str, whole: str, inner: list[str]) -> dict[str, str]:
    """Name the secrets inside a value `NAME.password`, `NAME.password2` and so on."""
    others = dict.fromkeys(secret for secret in inner if secret != whole)
    numbered = {f"{name}.password{number if number > 1 else ''}": each for number, each in enumerate(others, 1)}
    return {name: whole} | numbered


def _words(name: str) -> str:
    """Split a name in any style into lower-case words: `X-ApiKey` becomes `x api key`."""
    return re.sub(r"[^a-z0-9]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()).strip()
