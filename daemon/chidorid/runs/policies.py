"""A run's terms: reading them from a request, and the policies that they and the config name."""

from dataclasses import replace
from glob import escape
from math import isfinite
from typing import TYPE_CHECKING, Any, get_args

from chidori_journal.errors import Forbidden, Invalid
from chidori_journal.model.state import Narrowing, Terms
from chidori_proto.v1 import common_pb2
from chidorid.config import Config
from chidorid.policy import parsing
from chidorid.policy.rules import Condition, Policy, Profile, Rule, Verdict

if TYPE_CHECKING:
    from chidorid.runs.run import Run

LAUNCHED = Terms("supervised", isolate=True)
ATTACHED = Terms("trusted")

_NAME_CHARACTERS = 200


def amended(terms: Terms, given: common_pb2.Terms, *, by_operator: bool = True) -> Terms:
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
    return replace(terms, **changes)


def adopt(run: "Run", terms: Terms) -> None:
    """Calls that are held are decided again."""
    state = run.state
    if terms == state.terms:
        run.gate.release("budget")  # The config may have changed.
        return
    if run.gate.max_calls is None:
        state.counted_calls = state.own_calls
    if (terms.profile, terms.policy) != (state.terms.profile, state.terms.policy):
        run.family.root.state.always_approved = ()
        run.family.root.journal.save_state()
    state.terms = terms
    run.journal.save_state()
    run.gate.release("approval", "budget", "turn")


def policy_of(terms: Terms) -> Policy:
    rules = parsing.parse(terms.policy_name, terms.policy).rules if terms.policy else ()
    return Policy(terms.profile or "trusted", rules)


def narrowed(narrowing: Narrowing) -> Policy:
    def only(kind: str, what: str, allowed: Rule) -> tuple[Rule, Rule]:
        return allowed, Rule((f"{kind}:*",), Verdict("deny", f"its parent has narrowed it to {what}", "narrowing"))

    allow, rules = Verdict("allow", "", "narrowing"), list[Rule]()
    if narrowing.model is not None:
        rules += only("prompt", f"the model {narrowing.model}", Rule((f"prompt:{escape(narrowing.model)}",), allow))
    if narrowing.tools is not None:
        targets = tuple(f"tool:{name}" for name in narrowing.tools)
        rules += only("tool", f"the tools [{', '.join(narrowing.tools)}]", Rule(targets, allow))
    if narrowing.folder is not None:
        inside = Condition(("path",), "under", (narrowing.folder,))
        rules += only("workspace", f"the folder {narrowing.folder}", Rule(("workspace:*",), allow, (inside,)))
    return Policy("trusted", tuple(rules))


def ceiling_of(config: Config) -> Policy:
    name, owner = config.policy.ceiling, "the operator's"
    for profile in get_args(Profile):
        if name == profile:
            return Policy(profile, owner=owner)
    file = parsing.parse(name, parsing.text_of(name, config.read(name, "policy.ceiling")))
    return Policy(file.profile or "trusted", file.rules, owner)


def view(terms: Terms) -> common_pb2.Terms:
    return common_pb2.Terms(
        profile=terms.profile,
        policy=common_pb2.PolicyFile(name=terms.policy_name) if terms.policy_name else None,
        isolate=terms.isolate,
        budget_usd=terms.budget_usd,
        max_calls=terms.max_calls,
    )
