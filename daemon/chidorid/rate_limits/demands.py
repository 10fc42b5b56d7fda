"""What a request asks of the limits, and which tables of the config apply to it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from chidorid.config import Config, ModelLimits, split_host
from chidorid.policy.rules import host_matches

NO_LIMITS = ModelLimits()


@dataclass(frozen=True)
class ModelDemand:
    """A request to a model. Its tokens are estimated only if a limit counts them, since that is slow."""

    provider: str
    model: str
    estimate_tokens: Callable[[], int]

    @cached_property
    def tokens(self) -> int:
        return self.estimate_tokens()


@dataclass(frozen=True, slots=True)
class HostDemand:
    """An HTTP request."""

    host: str
    port: int
    tokens: int = 0


Demand = ModelDemand | HostDemand


class LimitTables:
    """The limits in one config, by the names of their tables."""

    def __init__(self, config: Config) -> None:
        self.by_name: dict[str, ModelLimits] = {}
        self._hosts: list[tuple[str, int, str]] = []
        for name, provider in config.providers.items():
            if provider.max_concurrent or provider.requests_per_minute or provider.tokens_per_minute:
                self.by_name[_of_provider(name)] = provider
            for model, limits in provider.models.items():  # Everywhere else, a model may be written `provider:name`.
                self.by_name[_of_model(name, model.removeprefix(f"{name}:"))] = limits
        for address, host in config.hosts.items():
            name = f'hosts."{address}"'
            self.by_name[name] = ModelLimits(**dict(host))
            self._hosts.append((*split_host(address), name))

    @property
    def has_hosts(self) -> bool:
        return bool(self._hosts)

    def names_for(self, demand: Demand) -> list[str]:
        """Return the tables that a request counts against. A provider always has one, so that a 429 can pause it."""
        if isinstance(demand, ModelDemand):
            provider, model = _of_provider(demand.provider), _of_model(demand.provider, demand.model)
            return [provider, model] if model in self.by_name else [provider]
        return [
            name
            for pattern, port, name in self._hosts
            if host_matches(demand.host, pattern) and port in (0, demand.port)
        ]


def _of_provider(name: str) -> str:
    return f"providers.{name}"


def _of_model(provider: str, model: str) -> str:
    return f'providers.{provider}.models."{model}"'
