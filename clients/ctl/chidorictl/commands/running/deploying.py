"""Commands that store agents in the daemon by name."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from chidori_client.tooling import settings
from chidori_common.views import service, wording
from chidori_proto.v1 import deploys_pb2 as pb
from chidori_proto.v1.common_pb2 import Terms
from chidori_proto.v1.runs_pb2 import StartRequest
from chidorictl import agents
from chidorictl.arguments.options import Env, Json, Model, RealClock, text
from chidorictl.arguments.policy_flags import takes_policy_flags, with_defaults
from chidorictl.arguments.queue_flags import Queue
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json, show_table

Name = Annotated[str, Argument(metavar="NAME", callback=text, help="The name by which the agent is started.")]


@takes_policy_flags
def deploy(
    name: Name,
    file: Annotated[Path, Argument(metavar="FILE", help="The agent. Its source is stored as it is now.")],
    model: Model = "",
    env: Env = None,
    queue: Queue = None,
    real_clock: RealClock = False,
    json: Json = False,
    *,
    run_policy: Terms,
) -> None:
    """Store an agent, so that a back end can start it by name."""
    source, launch = agents.load(file, env)
    start = StartRequest(
        source=source,
        launch=launch,
        terms=with_defaults(run_policy),
        model=model,
        queue_name=queue,
        real_clock=real_clock,
        env=agents.passed_env(launch),
        caller_variables=settings.provider_variables(),
    )
    done = remote().deploys.Deploy(pb.DeployRequest(name=name, start=start))
    if done.workers:
        say(f"workers serve {name} too; a new run goes to them only if its start names their version")
    if json:
        show_json({**service.deployment(done.deployment), "changed": done.changed})
    elif done.changed:
        files = wording.count(len(source.files), "file")
        show(f"deployed {name} ({files}); `chidorictl run --agent {name}` starts it")
    else:
        show(f"{name} is unchanged")


def deployments(json: Json = False) -> None:
    """List the deployed agents."""
    found = remote().deploys.ListDeployments(pb.ListDeploymentsRequest()).deployments
    if json:
        for each in found:
            show_json(service.deployment(each))
    elif found:
        show_table(("NAME", "FILE", "SOURCE", "DEPLOYED", "POLICY", "MODEL", "QUEUE"), map(_row, found))
        for each in found:
            if missing := ", ".join(each.missing_env_names):
                show(f"{each.name}: the daemon no longer has the value of {missing}; deploy it again")
    else:
        say("no agent is deployed; `chidorictl deploy NAME FILE` stores one")


def undeploy(name: Name, json: Json = False) -> None:
    """Remove a deployed agent. Its runs stay, and go on."""
    remote().deploys.RemoveDeployment(pb.RemoveDeploymentRequest(name=name))
    if json:
        show_json({"name": name, "removed": True})
    else:
        show(f"removed {name}")


def _row(agent: pb.Deployment) -> tuple[str, ...]:
    when, policy = wording.relative(agent.deployed_at_ms), agent.terms.policy.name or agent.terms.profile
    return agent.name, agent.entry, agent.source_id[:12], when, policy, agent.model, agent.queue_name


COMMANDS = (deploy, deployments, undeploy)
