"""Finds the secrets in a recording that the daemon did not know about, such as a token in a response.

Kingfisher recognises the key formats of hundreds of services. It is used only to search, and sends nothing anywhere.
Any other value counts as a secret if it is named like a credential and looks like one.
"""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple
from urllib.parse import unquote

from kingfisher_sdk import Scanner

from chidori_common.redaction import credentials, placeholders
from chidori_common.redaction.placeholders import Rewriter

# The end of a name, and the value that follows it: in a query, in a header, or in JSON or code inside a string.
_ASSIGNMENT = re.compile(
    r"(?P<end>key|token|secret|(?P<password>passw(?:or)?d)|passphrase|credentials?|authorization|signature|session|sid)"
    r"""\\?["']?(?:=|\s*[:=]\s*)(?P<quote>\\?["'])?(?:(?:Bearer|Basic|token) )?"""
    r"""(?P<value>(?(quote)[^\s"'\\]{8,4096}(?=\\?["'])"""
    r"|(?(password)[\w+/=~%.!#$*?@^-]|[\w+/=~%.-]){8,4096}))",
    re.IGNORECASE,
)
_START_OF_NAME = re.compile(r"[\w-]*$")
_NAME_CHARACTERS = 40
_DOTTED_NAME = re.compile(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*")
_VARIABLE_NAME = re.compile(r"(?:[A-Z]+_)+(?:KEY|TOKEN|SECRET)")
_JWT = re.compile(r"eyJ[\w-]{8,4096}\.eyJ[\w-]{8,16384}\.(?P<signature>[\w-]{16,})")
_ALREADY_HIDDEN = re.compile(r"__redacted_|__secret_|\[redacted\]")


class Finding(NamedTuple):
    """One secret that a `Finder` has found. It describes the secret, and does not hold it."""

    name: str  # the placeholder's name, which is also the variable that fills it in on replay
    dummy: str  # the value that replay uses if that variable is not set
    kind: str  # the field or the rule that gave it away
    where: str  # where the secret was first seen


class Finder:
    """Collects the secrets in any number of values, and gives each one placeholder, so that a fixture still replays."""

    def __init__(self, variables: Mapping[str, str], taken: Mapping[str, str] | None = None) -> None:
        """Also look for the credentials among `variables`. The names in `taken` belong to earlier placeholders."""
        self.findings: list[Finding] = []
        self._taken = set(taken or ())
        self._names: dict[str, str] = {}  # each secret's placeholder name
        self._seen: set[int] = set()
        self._wanted = {
            name: (credential, Rewriter.concealing(credential.parts.items(), escape=False))
            for name, credential in credentials.credentials_among(variables).items()
        }

    def search(self, value: Any, where: str) -> None:
        """Search a parsed JSON value, and add its new secrets to `findings`. `where` says where the value is from."""
        for name, text in _named_strings(value, ""):
            if hash((name, text)) not in self._seen:  # A conversation repeats itself in each request.
                self._seen.add(hash((name, text)))
                self._search_for_variables(text, where)
                for kind, secret in self._secrets_in(name, text):
                    self._add(kind, secret, where)

    def rewriter(self) -> Rewriter:
        """Return a rewriter that replaces each secret found so far with its placeholder."""
        return Rewriter.concealing(((name, secret) for secret, name in self._names.items()), escape=False)

    def _search_for_variables(self, text: str, where: str) -> None:
        for name in [name for name, (_, rewriter) in self._wanted.items() if rewriter.text(text) != text]:
            credential, _ = self._wanted.pop(name)
            self._names |= {secret: placeholders.name_for(part) for part, secret in credential.parts.items()}
            self.findings.append(Finding(name, credential.dummy, "a variable of your environment", where))

    def _secrets_in(self, name: str, text: str) -> Iterator[tuple[str, str]]:
        """Yield the kind and the value of each secret in a string that was found under `name`."""
        if len(text) < 8:
            return
        if name.lower() == "set-cookie":
            cookie, _, value = text.partition(";")[0].partition("=")
            if credentials.is_credential_header(cookie, value) or credentials.looks_random(value):
                yield f"cookie {cookie}", value
        elif _is_secret(name, text.removeprefix("Bearer ")):
            yield name, text.removeprefix("Bearer ")
        for found in _ASSIGNMENT.finditer(text):
            start = _START_OF_NAME.search(text, max(0, found.start() - _NAME_CHARACTERS), found.start())
            field = f"{start[0] if start else ''}{found['end']}"
            value = found["value"] if found["quote"] else unquote(found["value"].rstrip("."))
            # With no quotes it may be code, such as `password = self.get_password`.
            may_be_literal = found["quote"] or any(map(str.isdigit, value))
            if may_be_literal and _is_secret(field, value) and not _is_name_in_code(field, found):
                yield field, value
        yield from (("JSON web token", found[0]) for found in _JWT.finditer(text))
        for finding in self._scanner.scan(text):
            if finding.visible and finding.secret in text:
                yield finding.rule_id.rpartition(".")[2], finding.secret

    def _add(self, kind: str, secret: str, where: str) -> None:
        if token := _JWT.fullmatch(secret):  # Keep the claims, which code may read. Alone they grant nothing.
            secret = token["signature"]
        is_variable = any(secret in each.parts.values() for each, _ in self._wanted.values())
        if secret in self._names or is_variable or _ALREADY_HIDDEN.search(secret):
            return
        if credentials.is_distinctive(secret):
            number = len(self._taken) + 1
            while (name := f"FOUND_SECRET_{number}") in self._taken:
                number += 1
            self._taken.add(name)
            self._names[secret] = name
            self.findings.append(Finding(name, credentials.dummy_for(name), kind[:_NAME_CHARACTERS], where))

    @cached_property
    def _scanner(self) -> Scanner:
        return Scanner(base64=False)


def _is_secret(name: str, value: str) -> bool:
    if not name or not credentials.may_name_a_credential(name):
        return False
    is_token = not re.search(r"\s", value) and (any(map(str.isdigit, value)) or credentials.looks_random(value))
    is_key_of_a_table = name.lower() == "key"
    return credentials.is_credential_field(name, value) or (
        is_token and not is_key_of_a_table and credentials.is_credential_header(name, value)
    )


def _is_name_in_code(field: str, assignment: re.Match[str]) -> bool:
    """Whether the assigned value is a name that a program uses. Replacing it everywhere would break that program."""
    value, text = assignment["value"], assignment.string
    if not _DOTTED_NAME.fullmatch(value):
        return False
    if assignment["quote"]:  # These are like `ENV_API_KEY = "ACME_API_KEY"` and `GRANT_AUTH_TOKEN = "auth_token"`.
        return bool(_VARIABLE_NAME.fullmatch(value)) or ("_" in value and field.lower().endswith(value.lower()))
    is_spaced, is_dotted = text[assignment.start("value") - 1].isspace(), "." in value
    if text.startswith(("(", "["), assignment.end()):  # This is like `token = base64.b64encode(`.
        return is_spaced or is_dotted
    return is_spaced and is_dotted and value.lower().endswith(("key", "token", "secret", "password"))


def _named_strings(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Yield each string in a value with its name: its key, or the header name or flag before it in a list."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, list | tuple):
        for before, item in pairwise([name, *value]):
            is_named = isinstance(before, str) and (len(value) == 2 or before.startswith("--")) and len(before) < 80
            yield from _named_strings(item, before.lstrip("-") if is_named else "")
    elif isinstance(value, dict):
        if (content := placeholders.binary_content(value)) is not None:
            yield name, content.decode(errors="replace")
            return
        for key, item in value.items():
            yield "", key
            yield from _named_strings(item, key)
