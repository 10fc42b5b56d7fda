"""The daemon's settings that a reload can change."""

import math
from collections.abc import Mapping
from typing import get_args

from chidori_journal.model.lifecycle import Status
from chidori_journal.model.state import RunState
from chidorid.config import Config, QueueConfig
from chidorid.host_paths import HostPaths
from chidorid.policy import parsing
from chidorid.policy.rules import Policy, Profile
from chidorid.rate_limits.demands import LimitTables
from chidorid.web.named_secrets import NamedSecrets
from chidorid.web.proxies import Proxies

LAUNCHED_QUEUE = "default"
WORKERS_QUEUE = "workers"

_LEFT_OF_STORE_LEASE = 0.8  # A daemon renews that lease when at least this much of it is left.


class Settings:
    """The settings in force. A reload changes this object in place, so read a setting each time that it is needed."""

    def __init__(self, config: Config, environ: Mapping[str, str], *, is_shared: bool = False) -> None:
        self.is_shared = is_shared  # Daemons on other hosts may have had these runs, and may have them next.
        self._store_lease_s = config.store.lease_s if is_shared and config.store else math.inf
        self.configure(config, environ)

    def configure(self, config: Config, environ: Mapping[str, str]) -> None:
        """Take on a new config. If this raises, nothing has changed."""
        self.ceiling, self.named_secrets = _ceiling_of(config), NamedSecrets(config, environ)
        self.proxies = Proxies(environ)
        self.limits = config.limits
        self.value_limits = config.limits.as_limits()
        self.rate_limits = LimitTables(config)
        self.policy = config.policy
        self.runs = config.runs
        self.sandbox = config.sandbox
        self.paths = HostPaths(config.paths)
        self.retention_ms = {Status(name): age_ms for name, age_ms in config.retention if age_ms is not None}
        self.queues = {LAUNCHED_QUEUE: QueueConfig(), WORKERS_QUEUE: QueueConfig(), **config.queues}

    def trusted_lease_s(self, state: RunState) -> float:
        """Return how long after a heartbeat an agent may still start a step or a tool.

        A launched agent's lease ends when a standby takes over, which may be before its heartbeats are missed.
        """
        until_takeover_s = self._store_lease_s * _LEFT_OF_STORE_LEASE if state.placement.launched else math.inf
        return min(self.runs.lease_ttl_s, until_takeover_s)

    def queue_of(self, state: RunState) -> str:
        return self.queue_named(state.queueing.queue, is_served=state.placement.served)

    def queue_named(self, name: str, *, is_served: bool) -> str:
        """Return `name` if the config has that queue, and otherwise the built-in queue for this kind of run."""
        if name in self.queues:
            return name
        return WORKERS_QUEUE if is_served else LAUNCHED_QUEUE


def _ceiling_of(config: Config) -> Policy:
    """Return the operator's policy, which no run's own policy can loosen."""
    name, owner = config.policy.ceiling, "the operator's"
    for profile in get_args(Profile):
        if name == profile:
            return Policy(profile, owner=owner)
    file = parsing.parse(name, parsing.text_of(name, config.read(name, "policy.ceiling")))
    return Policy(file.profile or "trusted", file.rules, owner)
