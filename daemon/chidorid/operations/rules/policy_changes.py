"""Reading the changes to a run's policy that a request asks for."""

from collections.abc import Sequence
from dataclasses import replace
from math import isfinite
from typing import Any, get_args

from chidori_journal.errors import Forbidden, Invalid
from chidori_journal.model.facts import RunPolicy
from chidori_proto.v1 import common_pb2
from chidorid.policy import parsing
from chidorid.policy.rules import Profile
from chidorid.web import addresses

DEFAULT_FOR_LAUNCHED = RunPolicy("supervised", isolate=True)
DEFAULT_FOR_ATTACHED = RunPolicy("trusted")

_NAME_CHARACTERS = 200


def amended(policy: RunPolicy, given: common_pb2.Terms, *, by_operator: bool = True) -> RunPolicy:
    """Return `policy` with the fields that are set in `given` changed."""
    changes: dict[str, Any] = {
        name: getattr(given, name) for name in ("isolate", "budget_usd", "max_calls") if given.HasField(name)
    }
    if given.profile not in ("", *get_args(Profile)):
        raise Invalid(f"the profile is one of {', '.join(get_args(Profile))}")
    if not isfinite(given.budget_usd) or given.budget_usd < 0:
        raise Invalid("the budget is a number of US dollars, 0 or more")
    if given.profile:
        changes |= {"profile": given.profile}
    if given.HasField("policy"):
        if not by_operator:  # A rule can open the daemon's private network.
            raise Forbidden("only an operator's token may give a policy file; give a profile instead")
        name = given.policy.name[-_NAME_CHARACTERS:] or "the policy"
        text = parsing.text_of(name, given.policy.content)
        file = parsing.parse(name, text)
        profile = given.profile or file.profile or "supervised"
        changes |= {"profile": profile, "policy_name": name, "policy": text}
    if given.connect:
        changes |= {"connect": _connections(given.connect, by_operator=by_operator)}
    if changes.get("profile") == "untrusted":
        changes.setdefault("isolate", True)
        changes.setdefault("connect", ())
    policy = replace(policy, **changes)
    if policy.profile == "untrusted" and policy.connect:
        raise Invalid("an untrusted run can open no connection; leave out --connect")
    return policy


def _connections(given: Sequence[str], *, by_operator: bool) -> tuple[str, ...]:
    if not by_operator:
        raise Forbidden("only an operator's token may give --connect")
    try:
        return tuple(dict.fromkeys(addresses.with_port(*addresses.split_port(each)) for each in given))
    except ValueError as error:
        raise Invalid(f"--connect: {error}") from None
