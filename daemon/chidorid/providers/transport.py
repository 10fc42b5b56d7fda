"""Sending requests to a provider over HTTP."""

from collections.abc import Awaitable, Callable
from functools import cached_property, partial

import httpx2
import orjson

from chidori_common.no_proxy import LOOPBACK_PATTERNS
from chidori_journal.model.values import repair
from chidorid import bounded_replies
from chidorid.providers import errors
from chidorid.providers.endpoints import Endpoint
from chidorid.providers.formats import fallbacks
from chidorid.providers.formats.base import WireFormat
from chidorid.providers.messages import Json, OnDelta, ProviderError, Reply, Request
from chidorid.providers.passthrough import stream_usage
from chidorid.providers.passthrough.replies import ReplyReader, report_request_id
from chidorid.providers.passthrough.requests import NativeRequest, Query, headers_to_send

_CONNECT_TIMEOUT_S = 10
_ERROR_CHARACTERS = 1000
_ERROR_BODY_CHARACTERS = 64 * 1024
_MAX_EVENT_BYTES = 64 * 2**20


class _UnusableProxy(Exception):
    pass


class HttpProvider:
    """The connections to one provider.

    Each request method makes one attempt, and fills in the `Reply` that it is given. Every failure is raised as a
    `ProviderError`, with the provider's key and configured headers removed from its text.
    """

    def __init__(self, endpoint: Endpoint, reply_bytes: int) -> None:
        self._reply_bytes = reply_bytes
        wire, base_url, key, config = endpoint.wire(), endpoint.base_url, endpoint.key, endpoint.config
        self.max_attempts = config.max_attempts
        self.base_url = base_url
        self._wire_for = endpoint.wire
        self._timeout_s = config.timeout_s
        self._models_without_stream_options: set[str] = set()
        extra = {name.lower(): value.get_secret_value() for name, value in config.headers.items()}
        self._headers = {"content-type": "application/json"} | wire.headers(key) | extra
        self._url = url = httpx2.URL(base_url)
        self._origin = f"{url.scheme}://{url.netloc.decode()}"
        # Very short values are placeholders, and blanking them would garble every message.
        secrets = (key, url.password, *url.params.values(), *extra.values())
        self._secrets = [secret for secret in secrets if len(secret) >= 8]

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        try:
            return httpx2.AsyncClient(
                timeout=_timeout(self._timeout_s),
                event_hooks={"response": [bounded_replies.hook(self._reply_bytes)]},
                limits=httpx2.Limits(max_connections=None),
                mounts=dict.fromkeys(LOOPBACK_PATTERNS),  # A proxy would connect to its own loopback, not ours.
            )
        except (ValueError, httpx2.InvalidURL):  # Its message may quote the proxy's password.
            raise _UnusableProxy from None

    async def close(self) -> None:
        if "_client" in self.__dict__:
            await self._client.aclose()

    def body(self, model: str, request: Request) -> Json:
        return self._wire_for(model, request).body(model, request)

    async def attempt(self, model: str, request: Request, reply: Reply, on_delta: OnDelta) -> None:
        """Translate a request into the provider's format, and send it."""
        wire = self._wire_for(model, request)
        wire.check(request)
        on_delta = partial(_pass_on_text, on_delta) if request.stream else _ignore_delta
        await self._guarded(partial(self._ask, wire, model, request, reply, on_delta), reply, request.timeout_s)

    async def pass_on(self, request: NativeRequest, body: bytes, reply: Reply, on_delta: OnDelta) -> None:
        """Forward a gateway request. `body` holds the exact bytes to send."""
        model = str(request.body.get("model"))
        needs_usage = stream_usage.must_be_asked_for(request.path, request.body, self._url.host)
        if needs_usage and model not in self._models_without_stream_options:
            reader = ReplyReader(request, reply, on_delta, hides_usage=True)
            try:
                await self._guarded(partial(self._relay, request, stream_usage.ask_for(body), reply, reader), reply)
            except ProviderError as error:
                if not stream_usage.is_refusal_of_option(error):
                    raise
            else:
                return
        await self._guarded(partial(self._relay, request, body, reply, ReplyReader(request, reply, on_delta)), reply)
        if needs_usage:
            self._models_without_stream_options.add(model)

    async def query(self, query: Query, reply: Reply, on_delta: OnDelta) -> None:
        """Forward a gateway request that runs no model. The response's body goes into `reply.rest`."""

        async def exchange() -> None:
            url = self._native_url(query.api, query.full_path)
            if query.parameters:  # The base URL's own parameters come last, so that an agent cannot override them.
                url = url.copy_with(params={**query.parameters, **url.params})
            body = None if query.body is None else orjson.dumps(query.body)
            headers = headers_to_send(self._headers, query.headers)
            response = await self._client.request(query.method, url, content=body, headers=headers)
            report_request_id(response.headers, on_delta)
            if not response.is_success:
                raise errors.of_status(response.status_code, response.headers, response.content)
            reply.rest = response.text

        await self._guarded(exchange, reply)

    def _native_url(self, api: str, path: str) -> httpx2.URL:
        path = path if api == "anthropic" else path.removeprefix("/v1")
        return self._url_of(path)

    async def _relay(self, request: NativeRequest, body: bytes, reply: Reply, reader: ReplyReader) -> None:
        url, headers = self._native_url(request.api, request.path), headers_to_send(self._headers, request.headers)
        try:
            await self._read_native(url, body, headers, reply, reader)
        except httpx2.ReadTimeout:
            if request.body.get("stream") or request.path == "/v1/embeddings":
                raise
            # The model is probably still writing. Another attempt would take as long, and be billed too.
            raise ProviderError(
                f"no answer from {self._origin} in {self._timeout_s:g} s; "
                "stream the request, or raise the provider's timeout_s in the config"
            ) from None

    async def _read_native(
        self, url: httpx2.URL, body: bytes, headers: dict[str, str], reply: Reply, reader: ReplyReader
    ) -> None:
        async with self._client.stream("POST", url, content=body, headers=headers) as response:
            reader.read_headers(response.headers)
            if not response.is_success:
                raise errors.of_status(response.status_code, response.headers, await response.aread())
            reply.media_type = response.headers.get("content-type", "")
            if not reply.media_type.startswith("text/event-stream"):
                reader.read_whole(await response.aread())
                return
            async for piece in response.aiter_bytes():
                if response.num_bytes_downloaded > _MAX_EVENT_BYTES:
                    raise ProviderError(f"the stream is over the limit of {_MAX_EVENT_BYTES:,} bytes")
                reader.read_piece(piece)
            reader.end_stream()

    async def _guarded(
        self, exchange: Callable[[], Awaitable[None]], reply: Reply, timeout_s: float | None = None
    ) -> None:
        """Run `exchange`, turn its errors into `ProviderError`, and note whether the provider may bill for it."""
        timeout_s = timeout_s or self._timeout_s
        reply.may_be_billed = True
        try:
            await exchange()
        except ProviderError as error:
            reply.may_be_billed = not error.status  # A request that is answered with an error status is free.
            error.body = self._scrub(error.body, _ERROR_BODY_CHARACTERS)
            error.args = (self._scrub(str(error)),)
            raise
        except (httpx2.ReadTimeout, httpx2.WriteTimeout):
            raise ProviderError(f"no answer from {self._origin} in {timeout_s:g} s", retryable=True) from None
        except bounded_replies.ReplyTooLarge as error:
            raise ProviderError(f"{error}, so it was cut off; set max_tokens, or raise limits.value_bytes") from None
        except _UnusableProxy:
            reply.may_be_billed = False
            raise ProviderError(
                "the daemon's HTTP_PROXY, HTTPS_PROXY or ALL_PROXY is not an http://, https:// or socks5:// URL"
            ) from None
        except httpx2.LocalProtocolError:  # Its message would quote the header, and so the key.
            reply.may_be_billed = False
            raise ProviderError("the API key or a configured header has a character that HTTP forbids") from None
        except httpx2.HTTPError as error:
            reply.may_be_billed = not isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError)
            detail = self._scrub(str(error) or type(error).__name__)
            raise ProviderError(f"the connection to {self._origin} failed: {detail}", retryable=True) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ProviderError(
                f"{self._origin} sent a reply in an unknown format ({type(error).__name__}); check the base URL"
            ) from None

    async def _ask(self, wire: WireFormat, model: str, request: Request, reply: Reply, on_delta: OnDelta) -> None:
        timeout = _timeout(request.timeout_s or self._timeout_s)
        post = partial(self._client.stream, "POST", self._url_of(wire.path), headers=self._headers, timeout=timeout)
        body = wire.body(model, request)
        while True:
            async with post(content=orjson.dumps(body)) as response:
                if response.is_success:
                    await _read(wire, response, reply, on_delta)
                    return _require_texts(reply)
                error = errors.of_status(response.status_code, response.headers, await response.aread())
            fallback = fallbacks.after_refusal(body, error, request.options)
            if fallback is None:
                raise error
            body = fallback

    def _url_of(self, path: str) -> httpx2.URL:
        return self._url.copy_with(path=self._url.path.rstrip("/") + path)

    def _scrub(self, text: str, limit: int = _ERROR_CHARACTERS) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[redacted]")
        return text[:limit]


def _timeout(silence_s: float) -> httpx2.Timeout:
    """Return a timeout that limits only silence: a reply may take any time while bytes or keep-alives arrive."""
    return httpx2.Timeout(silence_s, connect=min(silence_s, _CONNECT_TIMEOUT_S))


async def _read(wire: WireFormat, response: httpx2.Response, reply: Reply, on_delta: OnDelta) -> None:
    if not response.headers.get("content-type", "").startswith("text/event-stream"):  # The server cannot stream.
        wire.read(orjson.loads(repair(await response.aread())), reply)
        for block in reply.content:
            if block["type"] in ("text", "reasoning"):
                on_delta(block["type"], block["text"])
        return
    reader = wire.stream_reader(reply, on_delta)
    async for event in httpx2.EventSource(response, _MAX_EVENT_BYTES):
        if event.data:
            data = repair(event.data.encode()).decode()
            if event.event == "error":
                raise errors.in_error_event(data)
            reader.read(data)
    reader.close()


def _require_texts(reply: Reply) -> None:
    """The formats copy these fields as they come, and all that reads a reply takes them for text."""
    named = (block[field] for block in reply.content for field in ("text", "id", "name") if field in block)
    if not all(isinstance(each, str) for each in (reply.stop_reason, *named)):
        raise TypeError


def _pass_on_text(on_delta: OnDelta, kind: str, text: object, /) -> None:
    if not isinstance(text, str):
        raise TypeError
    on_delta(kind, text)


def _ignore_delta(kind: str, text: str, /) -> None:
    pass
