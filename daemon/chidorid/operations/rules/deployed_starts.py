"""Turning a start by name into the launch of a deployed agent, within what its caller may choose."""

from dataclasses import replace

from chidori_journal.errors import Forbidden
from chidori_journal.model.facts import RunPolicy
from chidori_journal.model.state import Permissions, Placement
from chidorid.operations.access import Principal
from chidorid.operations.arguments import RunOptions
from chidorid.operations.rules import backends, policy_changes
from chidorid.operations.rules.starts import Start
from chidorid.scheduling.deploys.deployments import DeployedAgent

_LOOSEST_FIRST = ("trusted", "supervised", "untrusted")


def launching(agent: DeployedAgent, start: Start, caller: Principal, options: RunOptions) -> Start:
    """Return the start that launches `agent`, in place of one that would queue a run for workers.

    An operator has chosen the code and its sandbox, so the run is confined as if that operator had started it.
    """
    if not (caller.is_operator or caller.is_backend):
        raise Forbidden(
            f"the token {caller.name} has the role {caller.role}, which may not have the daemon launch the deployed "
            f"agent {start.agent}; use a back end's token"
        )
    deployed = policy_changes.amended(policy_changes.DEFAULT_FOR_LAUNCHED, agent.terms)
    policy = policy_changes.amended(deployed, options.policy, by_operator=caller.is_operator)
    queue = start.queueing.queue or agent.queue
    for what, is_asked in {
        "loosen the policy of": _is_looser(policy, deployed),
        "raise the budget of": _is_higher(policy.budget_usd, deployed.budget_usd),
        "raise the call limit of": _is_higher(policy.max_calls, deployed.max_calls),
        "choose another queue for": agent.queue not in ("", queue),  # The queue may hold each key to a budget.
        # An interpreter may take code from its arguments, or from the files in its working folder.
        "give arguments or files to": bool(start.arguments or start.workspace),
    }.items():
        backends.refuse(caller, f"{what} the deployed agent {start.agent}", is_asked=is_asked)
    launch, env = agent.program.launch, {**agent.env, **options.env}
    return replace(
        start,
        source=agent.program.source,
        placement=Placement(launch, launched=True),
        permissions=Permissions(policy),
        model=start.model or agent.model,
        queueing=replace(start.queueing, queue=queue),
        real_clock=start.real_clock or agent.real_clock,
        env={name: env[name] for name in launch.env_names if name in env},
    )


def _is_looser(policy: RunPolicy, deployed: RunPolicy) -> bool:
    has_looser_profile = _LOOSEST_FIRST.index(policy.profile) < _LOOSEST_FIRST.index(deployed.profile)
    return has_looser_profile or (deployed.isolate and not policy.isolate)


def _is_higher(limit: float | None, deployed: float | None) -> bool:
    return deployed is not None and (limit is None or limit > deployed)
