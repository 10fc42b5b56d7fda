"""Operations enforce roles by themselves, so that every API over them is as strict as gRPC."""

import inspect
from importlib import import_module
from pkgutil import iter_modules

import pytest

from chidori_journal.errors import Forbidden, StoreUnavailable, Unauthenticated
from chidorid import operations
from chidorid.api.grpc.handlers import rpc
from chidorid.operations.access import (
    OPERATORS,
    READERS,
    ROLES,
    Guard,
    Operations,
    Principal,
    operation,
    requirements_of,
)

CLASSES = {
    each
    for module in iter_modules(operations.__path__, f"{operations.__name__}.")
    for name, each in inspect.getmembers(import_module(module.name), inspect.isclass)
    if name.endswith("Operations")
}


class Example(Operations):
    @operation(READERS)
    def read(self, caller):
        return "read"

    @operation(OPERATORS, needs_writable_store=True)
    def write(self, caller):
        return "written"


def test_an_operation_with_no_role_cannot_be_defined_or_served():
    with pytest.raises(TypeError, match=r"Careless\.delete does not say who may call it"):

        class Careless(Operations):
            async def delete(self, caller): ...

    with pytest.raises(TypeError, match="does not say who may call it"):
        rpc(lambda self, caller: None)
    assert all(issubclass(each, Operations) for each in CLASSES)


@pytest.mark.parametrize("role", [role for role in ROLES if role != "operator"])
def test_every_operation_refuses_other_roles_with_no_api_in_front(role):
    refused = []
    for each in CLASSES:
        group = object.__new__(each)  # It has no collaborators, so the refusal must come before any is used.
        Operations.__init__(group, Guard(store_error=lambda: ""))
        for name, method in inspect.getmembers(group, inspect.ismethod):
            roles = set() if name.startswith("_") else requirements_of(method).roles
            if roles and role not in roles:
                with pytest.raises(Forbidden, match=f"has the role {role}, which may not call {name}"):
                    method(Principal(role, "ada"))
                refused.append(name)
    assert ({"acquire", "prune", "serve"} if role == "backend" else {"cancel", "fork", "prune"}) <= set(refused)


def test_a_failing_store_refuses_only_operations_that_write():
    example, operator = Example(Guard(store_error=lambda: "the disk is full")), Principal("operator")
    assert example.read(operator) == "read"
    with pytest.raises(StoreUnavailable, match="the disk is full"):
        example.write(operator)


def test_a_caller_whose_token_was_revoked_is_refused():
    with pytest.raises(Unauthenticated, match="revoked"):
        Example(Guard(store_error=lambda: "")).read(Principal("reader", "ada", is_revoked=True))
