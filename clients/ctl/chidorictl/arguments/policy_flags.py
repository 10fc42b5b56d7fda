"""The flags that set a run's policy (`Terms` in the protocol): its profile, rules, sandbox and limits."""

import inspect
import os
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from chidori_client.tooling import settings
from chidori_proto.v1.common_pb2 import Terms
from chidori_proto.v1.runs_pb2 import Run
from chidorictl.exits import UsageError
from chidorictl.remote import remote
from chidorictl.views.help_pages import POLICY

_LOOSEST_FIRST = ("trusted", "supervised", "untrusted")

_flag = partial(Option, rich_help_panel=POLICY)

NoIsolate = Annotated[bool, _flag("--no-isolate", help="Run the agent outside the sandbox.")]


def _from_flags(
    trusted: Annotated[bool, _flag("--trusted", help="Allow HTTP and tools without asking.")] = False,
    supervised: Annotated[bool, _flag("--supervised", help="Ask before HTTP and tools. A new run's default.")] = False,
    untrusted: Annotated[bool, _flag("--untrusted", help="Deny HTTP, tools, commands and writes.")] = False,
    policy: Annotated[Path | None, _flag(metavar="FILE", help="A TOML file of rules that allow, deny or ask.")] = None,
    no_isolate: NoIsolate = False,
    connect: Annotated[
        list[str] | None, _flag(metavar="HOST:PORT", help="Let the sandbox connect there, unrecorded.")
    ] = None,
    budget: Annotated[
        float | None, _flag(metavar="USD", min=0, help="Pause the run once it has spent this much.")
    ] = None,
    max_calls: Annotated[
        int | None, _flag(metavar="N", min=0, max=2**62, help="Pause the run after this many calls.")
    ] = None,
) -> Terms:
    given = {"trusted": trusted, "supervised": supervised, "untrusted": untrusted}
    profiles = [name for name, is_given in given.items() if is_given]
    if len(profiles) > 1:
        raise UsageError("give only one of --trusted, --supervised and --untrusted")
    run_policy = settings.run_policy(policy, budget=budget, max_calls=max_calls)
    run_policy.profile = profiles[0] if profiles else ""
    run_policy.connect.extend(connect or ())
    if no_isolate:
        run_policy.isolate = False
    return run_policy


def with_defaults(given: Terms) -> Terms:
    """Return the policy of a new run. Environment variables stand in for the flags that were not given."""
    run_policy = Terms() if given.HasField("policy") else settings.run_policy(settings.default_policy())
    if not isolates_by_default() and given.profile != "untrusted":
        run_policy.isolate = False
    run_policy.MergeFrom(given)
    return run_policy


def tightened(given: Terms, origin: Run) -> Terms:
    """Return the policy flags for a fork or rerun of `origin`.

    Such a run inherits its origin's policy. `CHIDORI_POLICY` may make that stricter, but never looser.
    """
    if given.profile or given.HasField("policy") or not settings.default_policy():
        return given
    while origin.HasField("parent") and not origin.terms.profile:
        origin = remote().get(origin.parent.run_id).run
    wanted, own = settings.run_policy(settings.default_policy()), origin.terms
    if wanted.HasField("policy"):
        if wanted.policy.name != own.policy.name:
            raise UsageError(
                f"CHIDORI_POLICY names {wanted.policy.name}, and run {origin.id} has another policy; "
                "choose one with --policy, or unset the variable"
            )
        return given
    if _LOOSEST_FIRST.index(wanted.profile) <= _LOOSEST_FIRST.index(own.profile or "trusted"):
        return given
    wanted.MergeFrom(given)
    return wanted


def isolates_by_default() -> bool:
    return os.environ.get("CHIDORI_ISOLATE") != "0"


def takes_policy_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a command these flags in place of its parameter `run_policy`, which then receives their values."""
    flags = [each.replace(kind=each.KEYWORD_ONLY) for each in inspect.signature(_from_flags).parameters.values()]
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "run_policy"]

    @wraps(command)
    def with_flags(**arguments: Any) -> Any:
        run_policy = _from_flags(**{each.name: arguments.pop(each.name) for each in flags})
        return command(run_policy=run_policy, **arguments)

    vars(with_flags)["__signature__"] = inspect.Signature([*own, *flags])
    with_flags.__annotations__ = {each.name: each.annotation for each in (*own, *flags)}
    return with_flags
