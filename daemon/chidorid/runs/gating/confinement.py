"""Which calls a backtest's run may really make. Whatever is not named here is refused, so a new effect is too."""

from collections.abc import Mapping
from typing import Any

from chidorid.effects.base import Effect, Outcome
from chidorid.effects.context import EffectContext
from chidorid.effects.http_args import HttpArgs
from chidorid.providers.passthrough.requests import NativeRequest
from chidorid.runs.gating.holds import Hold
from chidorid.runs.run import Run

# A hold with this target ends with a stub's result, or else with the end of its case.
NEEDS_STUB = "stub"

# These change nothing but the run's own files, its own overlay of memory, and its own children.
_CONFINED = frozenset(
    {
        *("provider_query", "sleep", "timeout", "now", "uuid", "template", "label", "continue_with"),
        *("workspace.read", "workspace.write", "workspace.list", "workspace.delete", "workspace.adopt"),
        *("memory.get", "memory.set", "memory.get_versioned", "memory.compare_and_set"),
        *("memory.list", "memory.delete", "memory.clear"),
        *("call_agent", "branch", "poll_signal", "reply", "actors.lookup"),
    }
)
_ON_ACTOR = frozenset({"actors.send", "actors.stop", "actors.status", "actors.join", "actors.lookup"})


def refusal(run: Run, effect: Effect[Any], args: Any, context: EffectContext) -> Hold | Outcome | None:
    """Return what keeps a call that has no record from going live, or None if it can have no effect outside the run."""
    why = _why_not_live(run, effect, args)
    if not why:
        return None
    subject = effect.subject(args, context)
    if subject and (verdict := context.policy.decide(subject)).decision == "deny":
        return Outcome.failed("Denied", f"{subject.target} is denied: {verdict.reason}")
    return Hold("backtest", why, NEEDS_STUB)


def unapproved(approval: Hold) -> Hold:
    """Return the hold for a harmless call that policy would ask a person about."""
    return Hold("backtest", f"policy would ask for an approval, so allow {approval.target} with --policy", NEEDS_STUB)


def is_within_family(run: Run, function: str, args: Any) -> bool:
    """Whether a call on an actor concerns one that the run's own family has, or will have."""
    if function == "actors.spawn":
        return not args.detached
    return function in _ON_ACTOR and _is_member(run, args.actor)


def _why_not_live(run: Run, effect: Effect[Any], args: Any) -> str:
    function = effect.function
    if function in _CONFINED or is_within_family(run, function, args):
        return ""
    if function == "prompt":
        return _effect_at_provider(args.body if isinstance(args, NativeRequest) else args.options)
    if isinstance(args, HttpArgs):
        return "" if args.is_safe else "a backtest sends no unsafe request"
    if function == "step":
        return "" if run.state.placement.isolation else "a backtest runs a step only in the sandbox"
    if function == "exec":
        return "a backtest runs a command only in the sandbox" if effect.is_unsafe(args, idempotent=False) else ""
    if function == "wait_signal" and (not args.sender or _is_member(run, args.sender)):
        return ""
    if function == "input":
        return "nobody was asked this question"
    return "a backtest runs no tool" if "tool" in function else "a backtest reaches nothing outside its run"


def _is_member(run: Run, name: str) -> bool:
    actors = ((each.id, each.state.relations.actor) for each in run.root.latest_members())
    return name == "parent" or any(name == run_id or (actor and name == actor.name) for run_id, actor in actors)


def _effect_at_provider(body: Mapping[str, Any]) -> str:
    """Say what a request to a model would have the provider do besides replying, if anything."""
    if body.get("conversation"):
        return "its provider would add to a stored conversation"
    tools = body.get("tools")
    kinds = (tool.get("type") for tool in tools if isinstance(tool, dict)) if isinstance(tools, list) else ()
    return "its provider would call MCP tools" if body.get("mcp_servers") or "mcp" in kinds else ""
