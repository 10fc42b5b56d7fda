"""Deciding what a request from a sandbox becomes: a model call, an `http` call, an unrecorded request or a refusal."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from aiohttp import web

from chidori_journal.errors import ChidoriError, Invalid
from chidorid.api.gateway import routes
from chidorid.api.gateway.requests import Gateway, allow_body
from chidorid.api.proxy import responses
from chidorid.commands.requests import RunningCommands
from chidorid.effects.http_args import HttpArgs
from chidorid.known_agents import known_agents
from chidorid.policy.rules import Url, host_matches
from chidorid.providers.registry import Providers
from chidorid.retry_after import retry_after_s
from chidorid.runs.gating.throttle import Throttle
from chidorid.runs.policies import PoliciesInForce
from chidorid.runs.requesters import Requester
from chidorid.sessions.proxied import AgentRequests
from chidorid.sessions.sessions import Sessions
from chidorid.settings import Settings
from chidorid.web import addresses, encodings
from chidorid.web.client import Client
from chidorid.web.named_secrets import REFERENCE

# These are about the connection to the proxy, and not about the request.
_HOP_BY_HOP = frozenset({"proxy-authorization", "proxy-connection", "keep-alive", "te", "expect", "http2-settings"})
_SILENCE_S = 600  # The client has a timeout of its own, which is the one that should count.


@dataclass(frozen=True, slots=True)
class Channel:
    """Whose connection a request has come on, and where that connection was meant to go."""

    token: str
    scheme: str
    host: str
    port: int


class ProxyRequests:
    """The handler of the proxy's HTTP server."""

    def __init__(
        self,
        sessions: Sessions,
        commands: RunningCommands,
        throttle: Throttle,
        gateway: Gateway,
        providers: Providers,
        settings: Settings,
        gateway_port: int,
    ) -> None:
        self._sessions = sessions
        self._commands = commands
        self._throttle = throttle
        self._gateway = gateway
        self._providers = providers
        self._settings = settings
        self._gateway_port = gateway_port
        self._client = Client()

    async def close(self) -> None:
        await self._client.close()

    def requester(self, token: str) -> Requester:
        """Return the command or the agent that has this token, or raise `ChidoriError`."""
        return self._commands.find(token) or AgentRequests(self._sessions, token)

    def opens_loopback(self, requester: Requester, port: int) -> bool:
        """Whether a connection to this port of the sandbox's loopback is meant for the host's."""
        return (
            PoliciesInForce(requester.run, self._settings).names_port(addresses.is_loopback, port)
            or (isinstance(requester, AgentRequests) and self._providers.is_on_port(addresses.is_loopback, port))
            or requester.has_recorded(None, port)
        )

    async def handle(self, channel: Channel | None, request: web.BaseRequest) -> web.StreamResponse:
        token = channel.token if channel else token_in(request.headers.get("proxy-authorization", ""))
        try:
            requester = self.requester(token)
        except ChidoriError as error:
            if not channel and request.raw_path.startswith(f"http://127.0.0.1:{self._gateway_port}/"):
                return await self._gateway.handle(request)  # It refuses in the form that a provider's library reads.
            response = responses.error(403 if channel else 407, str(error))
            response.headers["proxy-authenticate"] = "Basic"
            return response
        try:
            return await self._route(requester, token, _url_of(channel, request), request)
        except web.HTTPRequestEntityTooLarge:
            limit = self._settings.limits.value_bytes
            status, problem = 413, f"its body is over the limit of {limit:,} bytes (limits.value_bytes)"
        except (ChidoriError, ValueError) as error:
            status, problem = 400, str(error)
        requester.warn(f"a request{f' to {channel.host}' if channel else ''} was refused: {problem}")
        return responses.error(status, problem)

    async def _route(self, requester: Requester, token: str, text: str, request: web.BaseRequest) -> web.StreamResponse:
        url = addresses.for_policy(addresses.parse(text))
        if requester.run.vault.blank_in_host_names(url.host) != url.host:
            raise Invalid("its host name holds a secret, which would be stored; send it in a header or the path")
        is_agent = isinstance(requester, AgentRequests)
        if is_agent and addresses.is_loopback(url.host) and url.port == self._gateway_port:
            return await self._gateway.handle(request)
        await allow_body(request)
        if is_agent and (found := self._model_api(request, url)):
            return await self._gateway.answer(request, token, *found)
        policy = PoliciesInForce(requester.run, self._settings)
        if _is_telemetry(url) and not policy.mentions_host(url.host) and not requester.has_recorded(url.host, url.port):
            refusal = f"telemetry to {url.host} was refused; to allow it, name the host in a rule of --policy"
            requester.warn(refusal)
            return responses.error(403, refusal)
        if request.headers.get("upgrade", "").lower() == "websocket":
            address = addresses.with_port(url.host, url.port)
            requester.warn(f"a WebSocket to {address} was refused; --connect {address} allows it, unrecorded")
            return responses.error(426, "the proxy does not serve WebSockets")
        args = await self._args(text, request)
        if args.is_safe and policy.leaves_unrecorded(args.subject) and not REFERENCE.search(args.as_json().decode()):
            return await self._unrecorded(requester, request, args, url, policy.names_host(args.subject))
        return await responses.recorded(request, requester.request(args))

    async def _unrecorded(
        self, requester: Requester, request: web.BaseRequest, args: HttpArgs, url: Url, may_be_private: bool
    ) -> web.StreamResponse:
        """Pass on a request that is not recorded. It counts against its host's limits all the same."""
        proxy = self._settings.proxies.choose(url.scheme, url.host, url.port)
        permit = await self._throttle.wait(requester.run, args.demand)
        try:
            response = await responses.unrecorded(request, args, self._client, may_be_private, proxy)
            if response.status == 429 and (pause_s := retry_after_s(response.headers)):
                permit.pause(pause_s)
            return response
        finally:
            permit.release()

    def _model_api(self, request: web.BaseRequest, url: Url) -> tuple[str, str] | None:
        """Return the gateway's path and the provider, if this is a request that the gateway serves."""
        found = self._providers.serving(url.host, url.port, url.path)
        if found is None:
            return None
        provider, api, path = found
        method = "POST" if request.headers.get("upgrade", "").lower() == "websocket" else request.method
        # A list of models names no model, so nothing in it could say which provider is meant.
        is_served = routes.function_for(method, path) and (method == "POST" or provider == api)
        is_its_api = method != "POST" or path.startswith("/v1/messages") == (api == "anthropic")
        return (path, "" if provider == api else provider) if is_served and is_its_api else None

    async def _args(self, url: str, request: web.BaseRequest) -> HttpArgs:
        headers: dict[str, str] = {}
        for raw_name, raw_value in request.raw_headers:
            name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
            if name not in _HOP_BY_HOP:
                separator = "; " if name == "cookie" else ", "
                headers[name] = f"{headers[name]}{separator}{value}" if name in headers else value
        limit = self._settings.limits.value_bytes
        body = await request.clone(client_max_size=limit).read()
        fields = {"method": request.method, "url": url, "headers": headers, "body": encodings.as_value(body)}
        if (plain := encodings.decoded(body, headers.get("content-encoding", ""), limit)) is not None:
            fields |= {"body": encodings.as_value(plain), "encoded_body": fields["body"]}
        modes = {"proxied": True, "follow_redirects": False, "stream": True, "timeout_s": _SILENCE_S}
        return HttpArgs.check(fields | modes, "the request")


def token_in(authorization: str) -> str:
    """Return the password of a `Proxy-Authorization` header, or nothing if it has none."""
    with suppress(ValueError):
        return base64.b64decode(authorization.partition(" ")[2]).decode().partition(":")[2]
    return ""


def _url_of(channel: Channel | None, request: web.BaseRequest) -> str:
    """Return the URL that policy sees, and that the request is then sent to."""
    target = request.raw_path
    if not target.startswith("/"):
        return target
    if channel is None:
        raise Invalid("a request to a proxy needs a whole URL")
    # The connection has only an address if the name is in /etc/hosts.
    host = urlsplit(f"//{request.headers.get('host', '')}").hostname or channel.host
    is_default_port = channel.port == (443 if channel.scheme == "https" else 80)
    authority = addresses.with_port(host, channel.port)
    return f"{channel.scheme}://{authority.rpartition(':')[0] if is_default_port else authority}{target}"


def _is_telemetry(url: Url) -> bool:
    entries = (entry.partition("/") for agent in known_agents() for entry in agent.telemetry)
    return any(host_matches(url.host, host) and url.path.startswith(f"/{path}") for host, _, path in entries)
