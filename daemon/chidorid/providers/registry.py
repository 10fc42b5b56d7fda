"""Finding the provider for a model's name, and pricing its requests."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from urllib.parse import SplitResult

from chidori_journal.errors import Invalid
from chidori_journal.model.entries import Charge, Reserve, Usage
from chidorid.config import Config
from chidorid.providers.echo import Echo
from chidorid.providers.endpoints import endpoints_of
from chidorid.providers.messages import Json, Provider, Reply, Surcharges, tier_of
from chidorid.providers.pricing import prices, token_bounds

if TYPE_CHECKING:
    from chidorid.providers.transport import HttpProvider

_ECHO = "echo"


@dataclass(frozen=True, slots=True)
class Model:
    """A model, with the provider that serves it. Its string form is `provider:name`."""

    provider_name: str
    name: str
    provider: Provider

    def __str__(self) -> str:
        return _ECHO if self.provider_name == _ECHO else f"{self.provider_name}:{self.name}"


class Providers:
    """All the providers that the daemon knows.

    A provider is connected on first use, and keeps its connections until `close`.
    """

    def __init__(self, config: Config, environ: Mapping[str, str]) -> None:
        self._retired: list[HttpProvider] = []
        self._endpoints = endpoints_of(config.providers, environ)
        self._variables = {name for name, value in environ.items() if value}
        self._reply_bytes = config.limits.reply_bytes
        self._prices = config.prices
        self._connected: dict[str, HttpProvider] = {}
        self._price_list: asyncio.Future[None] | None = None
        # The name that each model's last reply reported. The price list may know that name, but not an alias of it.
        self._served_as: dict[str, str] = {}

    def reconfigure(self, other: "Providers") -> None:
        """Take over the settings of `other`, after a reload. Requests in flight keep their connections."""
        self._retired += self._connected.values()
        self._connected = {}
        self._endpoints = other._endpoints
        self._variables = other._variables
        self._prices = other._prices

    def configured(self) -> list[str]:
        """Return the names of the providers that the user has set up, and that can be used."""
        return [name for name, endpoint in self._endpoints.items() if endpoint.is_set_up and endpoint.is_usable]

    def keys(self) -> dict[str, str]:
        """Return each provider's key by its variable, so that it can be kept from agents and from the store."""
        return {each.key_variable or f"providers.{name}": each.key for name, each in self._endpoints.items()}

    def resolve(self, model: str, caller_variables: Collection[str]) -> Model:
        """Return the model with this name, or raise `Invalid` with advice if it cannot be used.

        `caller_variables` names the variables that were set where the run was started. They show when the daemon only
        needs a restart to see a key.
        """
        if model == _ECHO:
            return Model(_ECHO, _ECHO, Echo())
        if not model:
            raise Invalid(
                "no model is named: pass model=, or start the run with --model or CHIDORI_MODEL (`echo` needs no key)"
            )
        provider, name = split_model(model)
        if provider not in self._endpoints or not name:
            raise Invalid(
                f"unknown model {model!r}: write provider:name, where the provider is one of "
                f"{', '.join(self._endpoints)} (if the name itself has a colon: openai:{model})"
            )
        self._require_usable(provider, model, caller_variables)
        return Model(provider, name, self._connect(provider))

    def native_model(self, api: str, named: str) -> str:
        """Return `provider:name` for the model of a gateway request. The API's own provider is the default."""
        provider, colon, _ = named.partition(":")
        return named if named == _ECHO or (colon and provider in self._endpoints) else f"{api}:{named}"

    def serving(self, host: str, port: int, path: str) -> tuple[str, str, str] | None:
        """Return the provider at this URL, the family of its API, and the path as the gateway would have it."""
        for endpoint in self._endpoints.values():
            for url in endpoint.known_urls:
                if (url.hostname, _port_of(url)) == (host, port) and path.startswith(f"{url.path}/"):
                    return endpoint.name, endpoint.api, f"/v1{path.removeprefix(url.path).removeprefix('/v1')}"
        return None

    def is_on_port(self, is_wanted_host: Callable[[str], bool], port: int) -> bool:
        urls = (url for endpoint in self._endpoints.values() for url in endpoint.known_urls)
        return any(is_wanted_host(url.hostname or "") and _port_of(url) == port for url in urls)

    def forwarder(self, model: Model, api: str) -> "HttpProvider":
        """Return the connection for a gateway request to `model`, which must have come from `resolve`."""
        if self._endpoints[model.provider_name].api != api:
            raise Invalid(f"{model} does not speak the {api} API, and the gateway does not translate")
        return self._connected[model.provider_name]

    def load_prices(self) -> "asyncio.Future[None]":
        """Start loading the price list in a thread. Until that is done, pricing would block the event loop."""
        if self._price_list is None:
            self._price_list = asyncio.get_running_loop().run_in_executor(None, prices.load_price_list)
        return self._price_list

    def charge(self, model: Model, reply: Reply) -> Charge | None:
        """Return what a reply cost, or None if the provider has reported no usage."""
        if reply.model:
            self._served_as[str(model)] = reply.model
        if reply.usage is None:
            return None
        return Charge(str(model), reply.usage, self.cost(str(model), reply.usage, reply.surcharges))

    def reserve(self, model: Model, body: Json, reply: Reply, *, is_embedding: bool) -> Reserve:
        """Return the most that a request can use and cost, given the part of its reply that has arrived."""
        name = str(model)
        window = None if name == _ECHO else prices.listed_context_window(*self._listing(name))
        bounds = token_bounds.of_request(body, context_window=window, is_embedding=is_embedding)
        if reply.usage and reply.usage != Usage():  # Some streams report the input tokens at their start.
            usage = replace(reply.usage, output_tokens=max(bounds.output_tokens, reply.usage.output_tokens))
            return Reserve(usage, self.cost(name, usage, reply.surcharges))
        # Input that is written to the provider's cache may cost more.
        plain = Usage(bounds.input_tokens, bounds.output_tokens)
        cached = Usage(0, bounds.output_tokens, cache_creation_tokens=bounds.input_tokens)
        tier, hour_cache_tokens = tier_of(body), bounds.input_tokens if bounds.asks_for_hour_cache else 0
        reserves = (
            Reserve(plain, self.cost(name, plain, Surcharges(tier=tier))),
            Reserve(cached, self.cost(name, cached, Surcharges(hour_cache_tokens, tier=tier))),
        )
        return max(reserves, key=lambda reserve: reserve.cost_usd or 0.0)

    def cost(self, model: str, usage: Usage, surcharges: Surcharges | None = None) -> float | None:
        """Return the cost in US dollars, or None if the model has no price. A configured price comes first."""
        configured = prices.configured_cost(self._prices, [model, split_model(model)[1]], usage)
        if configured is not None or model == _ECHO:
            return configured or 0.0
        return prices.listed_cost(*self._listing(model), usage, surcharges or Surcharges())

    def _listing(self, model: str) -> tuple[str, str, list[str]]:
        """Return the provider, the URL and the names under which the price list may have a model."""
        provider, name = split_model(model)
        base_url = self._endpoints[provider].base_url if provider in self._endpoints else ""
        return provider, base_url, [self._served_as.get(model, name), name]

    async def close(self) -> None:
        for provider in (*self._retired, *self._connected.values()):
            await provider.close()

    def _require_usable(self, provider: str, model: str, caller_variables: Collection[str]) -> None:
        endpoint = self._endpoints[provider]
        wanted = endpoint.wanted_variables
        if missing := [name for name in wanted if name in caller_variables and name not in self._variables]:
            raise Invalid(
                f"the daemon was started without {' and '.join(missing)}, which you have set now; "
                "run `chidorictl daemon restart` from this shell"
            )
        endpoint.check_url()
        if not endpoint.is_usable:
            raise Invalid(
                f"the model {model!r} needs {endpoint.key_variable}: set it and run `chidorictl daemon restart`, "
                "or use the model `echo`, which needs no key"
            )

    def _connect(self, name: str) -> Provider:
        if name not in self._connected:
            from chidorid.providers.transport import HttpProvider  # httpx2 is slow to import.

            self._connected[name] = HttpProvider(self._endpoints[name], self._reply_bytes)
        return self._connected[name]


def split_model(model: str) -> tuple[str, str]:
    """Split a model into its provider and its name there. `echo` has no provider; a bare name implies one."""
    provider, colon, name = model.partition(":")
    if colon:
        return provider, name
    if model in (_ECHO, ""):
        return "", model
    return "anthropic" if model.startswith("claude-") else "openai", model


def _port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)
