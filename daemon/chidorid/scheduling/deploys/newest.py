"""Which version of an agent's code is the newest."""

from dataclasses import replace
from pathlib import Path

import orjson

from chidori_common import command_runs
from chidori_journal.errors import Invalid
from chidori_journal.model import transitions
from chidori_journal.model.facts import Launch
from chidori_journal.model.values import digest
from chidorid.clock import now_ms
from chidorid.launching import programs
from chidorid.launching.runners import Runners
from chidorid.persistence.key_values import KeyValueTables
from chidorid.runs.calls import records
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.scheduling.deploys.deployments import Deployments
from chidorid.scheduling.workers import Worker, Workers
from chidorid.settings import Settings

_PREFIX = b"worker version\0"


class NewestVersions:
    """Puts a run that has nothing to replay on the newest code.

    For a run of a deployed agent, that is what is deployed now. For any other launched run, it is its file as it is on
    disk now. For workers, it is the connected version that the daemon got to know last. So a worker of an old version
    that restarts changes nothing, and a version that is rolled back stops counting as soon as its workers have gone.
    """

    def __init__(
        self,
        workers: Workers,
        tables: KeyValueTables,
        runners: Runners,
        deployments: Deployments,
        environments: Environments,
        settings: Settings,
    ) -> None:
        self._settings = settings
        self._workers = workers
        self._tables = tables
        self._runners = runners
        self._deployments = deployments
        self._environments = environments

    def worker_joined(self, worker: Worker) -> None:
        for agent in worker.agents:
            if self._tables.get("notes", key := _key(agent, worker.version)) is None:
                self._tables.put("notes", key, orjson.dumps(now_ms()))

    def move(self, run: Run) -> None:
        """Have the run's next process be one of the newest version. An attached run's program decides for itself."""
        if run.state.relations.backtest:
            return
        if run.state.placement.served:
            run.apply(transitions.worker_version_fixed, self._newest_served(run.state.identity.agent))
        elif (launch := run.state.placement.launch) and launch.deployment:
            self._propose_deployed(run, launch)
        elif run.state.placement.launched:
            self._propose_files_on_disk(run)

    def _newest_served(self, agent: str) -> str:
        """With no worker connected this is empty, which lets the next one take the run."""
        versions = sorted({worker.version for worker in self._workers.serving(agent, "")})
        return max(
            versions, key=lambda each: orjson.loads(self._tables.get("notes", _key(agent, each)) or b"0"), default=""
        )

    def _propose_deployed(self, run: Run, old: Launch) -> None:
        """The run keeps its code if its agent has been removed, or if it is a child whose file is not deployed."""
        agent = self._deployments.find(old.deployment)
        if agent is None:
            return
        is_child = run.parent is not None or run.state.relations.actor is not None
        program = programs.with_entry(agent.program, old.entry) if is_child else agent.program
        if program:
            # The signals and files that the run keeps may hold placeholders for its old variables.
            env_names = tuple(dict.fromkeys((*old.env_names, *program.launch.env_names)))
            run.apply(transitions.launch_replaced, replace(program.launch, env_names=env_names))
            self._environments.remember(run.state, agent.env)
            run.versions.propose(program.source)

    def _propose_files_on_disk(self, run: Run) -> None:
        launch = run.state.placement.launch
        if launch is None or launch.entry == command_runs.ENTRY or not launch.source_root:
            return
        try:
            run.versions.propose(programs.read_again(self._settings.paths.launch(launch), self._runners))
        except Invalid as error:
            path = Path(launch.source_root, launch.entry)
            records.warn(run, f"it went on with the code that it had, since {path} cannot be used: {error}")


def _key(agent: str, version: str) -> bytes:
    return _PREFIX + digest(orjson.dumps([agent, version])).encode()
