"""Reading the changes to a run's policy that a request asks for."""

from dataclasses import replace
from math import isfinite
from typing import Any, get_args

from chidori_journal.errors import Forbidden, Invalid
from chidori_journal.model.facts import RunPolicy
from chidori_proto.v1 import common_pb2
from chidorid.policy import parsing
from chidorid.policy.rules import Profile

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
    if changes.get("profile") == "untrusted":
        changes.setdefault("isolate", True)
    return replace(policy, **changes)
