"""Who is calling, and which operations and runs are open to them.

Each operation names the roles that may call it with `@operation(...)`, which checks the caller before the operation's
own code runs. A subclass of `Operations` with a public method that lacks the decorator fails at import.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, TypeVar, cast

from chidori_journal.errors import Forbidden, Invalid, StoreUnavailable, Unauthenticated
from chidori_journal.model.state import RunState
from chidorid.clock import now_ms

Method = TypeVar("Method", bound=Callable[..., Any])

ROLES = ("operator", "backend", "approver", "worker", "reader")

# The sets of roles that operations name. An operator is in every set, a back end can also approve, and an approver can
# also read.
OPERATORS = frozenset({"operator"})
BACKENDS = OPERATORS | {"backend"}
APPROVERS = BACKENDS | {"approver"}
READERS = APPROVERS | {"reader"}
WORKERS = OPERATORS | {"worker"}
BROWSERS = frozenset({"browser"})  # No named token has this role. See browser_tokens.py.

_MAX_PERSON_CHARACTERS = 256

HOW_TO_GET_A_TOKEN = "set CHIDORI_TOKEN to one from `chidorictl token create`"
UNKNOWN_TOKEN = f"the token is unknown or revoked; {HOW_TO_GET_A_TOKEN}"
_ONE_RUN_ONLY = "a browser's token reaches only the run that it was made for"


@dataclass(frozen=True, slots=True)
class RunScope:
    """The one run that a browser's token reaches, and what it may do there."""

    token_id: str
    run_id: str
    run_number: int
    signals: frozenset[str]
    nested: bool  # It also reads the replies that are streamed inside steps, tools and children.
    person: str  # Its signals are recorded as this person's. It may be empty.


@dataclass(slots=True)
class Principal:
    """The holder of an API token. All requests with one token share one object, so that they see its revocation."""

    role: str
    name: str = ""  # Empty for the local operator.
    created_at_ms: int = 0
    is_revoked: bool = False
    issuer: "Principal | None" = None  # Set if the rights are borrowed from this token, until `expires_at_ms`.
    expires_at_ms: int = 0
    scope: RunScope | None = None  # Set for the role `browser`.

    @property
    def is_valid(self) -> bool:
        return not self.is_revoked and (self.issuer is None or (self.issuer.is_valid and now_ms() < self.expires_at_ms))

    @property
    def is_operator(self) -> bool:
        return self.role == "operator"

    @property
    def is_backend(self) -> bool:
        return self.role == "backend"

    def delegate(self, expires_at_ms: int) -> "Principal":
        """Return a principal with the same name and role, which ends at that time, or when this one ends."""
        return replace(self, issuer=self, expires_at_ms=expires_at_ms)

    def name_on_record(self, person: str) -> str:
        """Return the name under which a decision or a signal is recorded, if the caller says that it acts for `person`.

        A named token is always on record. Only a back end's may name a person beside itself. A browser cannot
        choose its name.
        """
        if self.scope:
            return f"{self.scope.person or 'a browser'} (via {self.name or 'the operator'})"
        person = person[:_MAX_PERSON_CHARACTERS]
        if not self.name:
            return person or "the operator"
        if not (self.is_backend and person):
            return self.name
        if not person.isprintable():
            raise Invalid("the name of the person has a character that cannot be printed")
        return f"{person} (via {self.name})"

    def require_not_revoked(self) -> None:
        """An operation that streams calls this before each message, because it can outlast the token."""
        if not self.is_valid:
            raise Unauthenticated("the session or token has expired, or was revoked" if self.issuer else UNKNOWN_TOKEN)

    def require_may_name(self, run_id: str) -> None:
        """This comes before a run is looked up, so that a browser cannot find out which other runs exist."""
        if self.scope and run_id != self.scope.run_id:
            raise Forbidden(_ONE_RUN_ONLY)

    def require_may_signal(self, name: str) -> None:
        if self.scope and name not in self.scope.signals:
            raise Forbidden(f"this token does not name the signal {name[:80]!r}; its back end can make one that does")

    def require_reach(self, state: RunState) -> None:
        """Keep a browser to its run, and a worker to the kinds that it could have started. Other roles reach all."""
        if self.scope and state.number != self.scope.run_number:
            raise Forbidden(_ONE_RUN_ONLY)
        if self.role == "worker" and not state.is_open_to_workers:
            raise Forbidden(
                f"the token {self.name} has the role worker, which reaches only attached and queued runs, "
                f"and {state.id} is neither; use a reader's or an operator's token"
            )


@dataclass(frozen=True, slots=True)
class Requirements:
    """What must hold before an operation starts."""

    roles: frozenset[str]
    needs_writable_store: bool = False


class Guard:
    """Checks a caller against the requirements of an operation."""

    def __init__(self, store_error: Callable[[], str]) -> None:
        """`store_error` says why commits are failing, and returns an empty string while they succeed."""
        self._store_error = store_error

    def check(self, caller: Principal, requirements: Requirements, operation_name: str) -> None:
        caller.require_not_revoked()
        if caller.role not in requirements.roles:
            token = "this token" if caller.scope else f"the token {caller.name}"
            raise Forbidden(f"{token} has the role {caller.role}, which may not call {operation_name}")
        if requirements.needs_writable_store and (error := self._store_error()):
            raise StoreUnavailable(f"{error}; runs go on by themselves once that is cured")


class Operations:
    """The base of every group of operations. It guarantees that each public method states who may call it."""

    def __init__(self, guard: Guard) -> None:
        self._guard = guard

    def __init_subclass__(cls) -> None:
        for name in dir(cls):
            if not name.startswith("_"):
                requirements_of(getattr(cls, name))


def operation(roles: frozenset[str], *, needs_writable_store: bool = False) -> Callable[[Method], Method]:
    """Open a method, whose first argument is the caller, to these roles only.

    With `needs_writable_store`, the operation is refused while commits are failing. Otherwise it would hang until the
    store recovered, and then do what its caller had long given up on.
    """
    requirements = Requirements(roles, needs_writable_store)

    def decorate(method: Method) -> Method:
        # This is not a coroutine, so that one wrapper fits both coroutines and asynchronous generators.
        @wraps(method)
        def checked(self: Operations, caller: Principal, *args: Any, **kwargs: Any) -> Any:
            self._guard.check(caller, requirements, method.__name__)
            return method(self, caller, *args, **kwargs)

        vars(checked)["requirements"] = requirements
        return cast(Method, checked)

    return decorate


def lease_holder_operation(method: Method) -> Method:
    """Mark a method that takes a run's lease token in place of a caller, and checks that token itself."""
    vars(method)["requirements"] = Requirements(roles=frozenset())
    return method


def open_operation(method: Method) -> Method:
    """Mark a method that needs no token, since it reveals nothing about any run and changes nothing."""
    vars(method)["requirements"] = Requirements(roles=frozenset())
    return method


def requirements_of(method: object) -> Requirements:
    requirements = getattr(method, "requirements", None)
    if not isinstance(requirements, Requirements):
        name = getattr(method, "__qualname__", method)
        raise TypeError(f"{name} does not say who may call it; decorate it with @operation(roles)")
    return requirements
