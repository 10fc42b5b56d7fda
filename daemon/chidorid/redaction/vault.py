"""Replacing secrets with placeholders, and filling them in again.

A value has two forms. The agent and the outside world see the exact form. The journal, and everything that reads it,
sees the stored form, in which each known secret is a placeholder. `conceal` makes the stored form, and `reveal` the
exact one.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

import orjson

from chidori_common.redaction import placeholders
from chidori_common.redaction.credentials import credentials_among, dummy_for, variable_of
from chidori_common.redaction.placeholders import BLANK, Rewriter
from chidori_journal.errors import Invalid
from chidori_journal.model import values
from chidori_journal.model.entries import Failure
from chidorid.redaction import guessing

RUN_TOKEN = "CHIDORI_RUN_TOKEN"
SECRET_IN_LABEL = "a label holds a secret, and labels are stored and shown in the clear; use an id instead"
# This prefix names a credential that is known only from one request. Replay fills it in from that same request.
_OF_REQUEST = "request."
_REQUESTS_KEPT = 1000

SameArgs = Callable[[bytes, bytes], bool]


def parts_of(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the secret parts of variables that are known to be credentials, by their placeholders' names."""
    found = credentials_among(variables, certain=variables).values()
    return {placeholders.name_for(name): part for credential in found for name, part in credential.parts.items()}


class Vault:
    """The secrets of one run or of one replay, kept only in memory.

    It conceals both the agent's secrets and the daemon's, but reveals only those that the agent is known to have.
    """

    def __init__(self, disclosed: Callable[[set[str]], None] = lambda names: None) -> None:
        """`disclosed` is called with the names of daemon secrets that the agent turns out to have too."""
        self._disclosed = disclosed
        self._values: dict[str, str] = {}  # the secrets that the agent has, by name; only these are revealed
        self._names: dict[str, str] = {}  # their names by value, including values from before a rotation
        self._withheld: Mapping[str, str] = {}  # the daemon's own secrets, by name
        self._dummies: set[str] = set()
        self._by_call: dict[int, dict[str, str]] = {}
        self._concealer: Rewriter | None = None

    @classmethod
    def for_replay(cls, dummies: Mapping[str, str], env: Mapping[str, str]) -> "Vault":
        """Return the vault for a replay. It uses the value in `dummies` for each variable that `env` lacks."""
        vault, stand_ins = cls(), {name: dummy for name, dummy in dummies.items() if name not in env}
        vault.learn(parts_of(stand_ins))
        vault._dummies = set(vault._values)
        vault.learn(parts_of({name: env[name] for name in credentials_among(env, certain=dummies)}))
        return vault

    def learn(self, secrets: Mapping[str, str]) -> None:
        """Add secrets that the agent has, by their names."""
        if not secrets.items() <= self._values.items():
            self._values |= secrets
            self._names |= {value: name for name, value in secrets.items()}
            self._concealer = None

    def withhold(self, secrets: Mapping[str, str], disclosed: Collection[str] = ()) -> None:
        """Set the daemon's own secrets. The agent is known to have only those named in `disclosed`."""
        self._withheld, self._concealer = secrets, None
        self.learn({name: secrets[name] for name in disclosed if name in secrets})

    def learn_token(self, token: str) -> None:
        self.learn({RUN_TOKEN: token})

    def learn_from_request(self, call_number: int, credentials: Mapping[str, str]) -> None:
        """Add the credentials that one call carries. They are concealed only in that call's outcome."""
        self._by_call.pop(call_number, None)
        if not credentials:
            return
        if unknown := {name: value for name, value in credentials.items() if self.concealer().text(value) == value}:
            self._by_call[call_number] = {
                placeholders.name_for(_OF_REQUEST + name): value for name, value in unknown.items()
            }
        if len(self._by_call) > _REQUESTS_KEPT:
            del self._by_call[next(iter(self._by_call))]

    def concealer(self, call_number: int = 0) -> Rewriter:
        """Return a rewriter from the exact form to the stored one. Unlike `conceal`, any thread may use it."""
        of_request = self._by_call.get(call_number, {})
        if self._concealer and not of_request:
            return self._concealer
        own = ((name, value) for value, name in self._names.items())
        concealer = Rewriter.concealing([*of_request.items(), *self._withheld.items(), *own])
        if not of_request:
            self._concealer = concealer
        return concealer

    def blanker(self, call_number: int) -> Rewriter:
        """Return a rewriter for this call's response, which blanks the daemon secrets that the agent lacks."""
        own = [value for value, name in self._names.items() if name != RUN_TOKEN]
        own += self._by_call.get(call_number, {}).values()
        return Rewriter.blanking(self._withheld.values(), keeping=own)

    def for_output(self) -> dict[bytes, bytes]:
        """Return the replacements for the agent's output. There are none if its only secret is the run token."""
        own = ((name, value) for value, name in self._names.items())
        return Rewriter.concealing(own, escape=False).replacer.replacements if self.has_lasting_secrets else {}

    def lasting_secrets(self) -> Rewriter:
        """Return a rewriter for the agent's secrets except the run token, which expires with its lease."""
        own = ((name, value) for value, name in self._names.items() if name != RUN_TOKEN)
        return Rewriter.concealing(own, escape=False)

    def conceal(self, data: bytes) -> bytes:
        """Return the stored form of a JSON value that the agent sent, or that a person gives it."""
        stored = self.concealer().json(data)
        if stored is not data:
            self.note(stored)
        return stored

    def conceal_text(self, text: str) -> str:
        return str(orjson.loads(self.conceal(orjson.dumps(text)))) if text else text

    def require_no_secret_in_labels(self, labels: Mapping[str, str]) -> None:
        """Labels are indexed and shown as they are, so one that holds a secret is refused rather than concealed."""
        blank = self.concealer().replacer.replace
        if any(blank(text) != text for text in (f"{key}={value}".encode() for key, value in labels.items())):
            raise Invalid(SECRET_IN_LABEL)

    def blank_in_host_names(self, text: str) -> str:
        """Blank each secret whose capitals were lost, as they are in a host name. No placeholder could restore it."""
        secrets = (*self._names, *self._withheld.values())
        return Rewriter.blanking([each.lower() for each in secrets if each != each.lower()]).text(text)

    def conceal_failure(self, failure: Failure) -> Failure:
        """Return the stored form of a failure.

        An error may quote a request's credentials. Replay could not fill those in, so they are blanked for good.
        """
        of_requests = Rewriter.blanking({value for each in self._by_call.values() for value in each.values()})
        return rewrite_failure(failure, lambda data: self.conceal(of_requests.json(data)))

    def note(self, stored: bytes) -> None:
        """Note that the agent has each daemon secret whose placeholder is in `stored`, a value that it sent."""
        if names := (placeholders.names_in(stored) & self._withheld.keys()) - self._values.keys():
            self.learn({name: self._withheld[name] for name in names})
            self._disclosed(names)

    def reveal(self, data: bytes, call_number: int = 0) -> bytes:
        """Return the exact form of a stored JSON value."""
        if not placeholders.may_hold_one(data):
            return data
        return placeholders.fill_json(data, partial(self._lookup, call_number))

    def reveal_bytes(self, text: bytes, call_number: int = 0) -> bytes:
        return placeholders.fill(text, partial(self._lookup, call_number))

    def reveal_text(self, text: str, call_number: int = 0) -> str:
        return self.reveal_bytes(text.encode(), call_number).decode()

    def lacks(self, stored: bytes) -> list[str]:
        """Return the names of the secrets in a stored value that `reveal` could not fill in."""
        return sorted(name for name in placeholders.names_in(stored) - {RUN_TOKEN} if self._lookup(0, name) is None)

    @property
    def has_dummies(self) -> bool:
        return bool(self._dummies)

    @property
    def has_lasting_secrets(self) -> bool:
        return len(self._values) > 1 if RUN_TOKEN in self._values else bool(self._values)

    def matches(self, recorded: bytes, issued: bytes, same: SameArgs = values.equal) -> bool:
        """Whether two stored values stand for the same exact one, though their placeholders may differ.

        If the agent has a value of its own where the record has a secret for which there is only a dummy, that value
        is taken for the secret from now on.
        """
        recorded = self.restate(recorded)
        if same(guessing.without_encodings(recorded), guessing.without_encodings(issued)):
            return True
        guesses = guessing.guess(recorded, issued, self._dummies, allowed={RUN_TOKEN}) if self._dummies else {}
        if not guesses or not same(guessing.substitute(recorded, guesses), issued):
            return False
        self._dummies -= guesses.keys()
        self.learn({name: self.reveal_text(text) for name, text in guesses.items()})
        return True

    def restate(self, recorded: bytes) -> bytes:
        """Return a stored value as it would be stored now, after secrets have been added or rotated."""
        return self.concealer().json(self.reveal(recorded))

    def _lookup(self, call_number: int, name: str) -> str | None:
        if name.startswith(_OF_REQUEST):
            return self._by_call.get(call_number, {}).get(name, BLANK)
        if name not in self._values and variable_of(name) in self._values:
            return dummy_for(name)  # The variable's present value, or its dummy, has no such part.
        return self._values.get(name)


def rewrite_failure(failure: Failure, rewrite: Callable[[bytes], bytes]) -> Failure:
    """Apply `rewrite`, which takes and returns JSON, to the message, traceback and data of a failure."""
    message, traceback = orjson.loads(rewrite(orjson.dumps([failure.message, failure.traceback])))
    data = rewrite(failure.data.encode()).decode() if failure.data else ""
    return replace(failure, message=message, traceback=traceback, data=data)
