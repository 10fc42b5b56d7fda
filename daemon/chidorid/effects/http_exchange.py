"""One `http` call in flight: its redirects, its secrets and its body."""

import asyncio
import base64
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote

import aiohttp
import orjson
from yarl import URL

from chidori_common.redaction.credentials import may_name_a_credential
from chidori_common.redaction.replacer import StreamReplacer
from chidori_journal.errors import Forbidden
from chidorid.admission import AdmissionControl
from chidorid.effects.base import Outcome, Setback
from chidorid.effects.context import Progress
from chidorid.effects.http_args import HttpArgs
from chidorid.policy.rules import Subject
from chidorid.retry_after import retry_after_s
from chidorid.settings import Settings
from chidorid.web import addresses, credentials, encodings
from chidorid.web.client import PRIVATE, Client, Mode, was_private
from chidorid.web.named_secrets import REFERENCE
from chidorid.web.spool import Spool

_MAX_REDIRECTS = 10
_SLOW_DOWNLOAD_S = 1.0
_REDIRECTS = (301, 302, 303, 307, 308)
_NOT_PROCESSED = (408, 425, 429)  # With any other status, the server may have acted on the request.
_TRANSIENT = (*_NOT_PROCESSED, 500, 502, 503, 504, 529)
# The daemon frames and decodes the message itself. `Host` could steer it to a site that policy never saw.
_OURS = {"host", "content-length", "transfer-encoding", "connection", "upgrade", "accept-encoding"}
_UNDONE = {"content-encoding", "content-length", "transfer-encoding", "connection", "keep-alive"}


class _TooLarge(Exception):
    pass


class Exchange:
    """Follows one request through its redirects. Policy and the guard on private addresses apply to every hop."""

    def __init__(
        self, client: Client, settings: Settings, responses: AdmissionControl, args: HttpArgs, progress: Progress
    ) -> None:
        self._settings = settings
        self._responses = responses
        self._client = client
        self._args = args  # Each redirect replaces these.
        self._progress = progress
        self._policy = progress.context.policy
        self._proxies = settings.proxies
        self._blanker = progress.blanker()
        self._was_redirected = False
        self._has_streamed = False

    async def perform(self) -> Outcome:
        try:
            for _ in range(_MAX_REDIRECTS + 1):
                if outcome := await self._hop():
                    return outcome
                self._was_redirected = True
                await self._progress.wait_for_turn(self._args.demand)
            return self._failed("HttpError", f"more than {_MAX_REDIRECTS} redirects")
        except Forbidden as error:
            return self._failed("Denied", str(error))
        except _TooLarge:
            limit = self._settings.limits.value_bytes
            problem = f"the response is over the limit of {limit:,} bytes (limits.value_bytes)"
            advice = "; a rule with `record = false` lets it through" if self._args.proxied else ""
            return self._failed("InvalidValue", problem + advice)
        except TimeoutError as error:
            return self._unanswered(error, f"no answer in {self._args.timeout_s:g} s")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if was_private(error):
                return self._failed("Denied", PRIVATE)
            return self._unanswered(error, str(error) or type(error).__name__)

    def _unanswered(self, error: Exception, problem: str) -> Outcome:
        never_connected = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
        if self._has_streamed:  # The agent has a part of this response, which another might not continue.
            return self._failed("HttpError", problem)
        setback = Setback(may_have_happened=self._was_redirected or not never_connected)
        return replace(self._failed("HttpError", problem), setback=setback)

    def _setback(self, response: aiohttp.ClientResponse) -> Setback | None:
        status = response.status
        if status < 400:
            return None
        return Setback(
            f"HTTP {status}",
            status,
            is_transient=status in _TRANSIENT,
            may_have_happened=self._was_redirected or status not in _NOT_PROCESSED,
            retry_after_s=retry_after_s(response.headers) or 0,
        )

    def _failed(self, kind: str, problem: str) -> Outcome:
        origin = addresses.parse(self._args.url).origin()
        return Outcome.failed(kind, self._blanker.text(f"{self._args.method} {origin}: {problem}"))

    async def _hop(self) -> Outcome | None:
        """Make one request, and return its outcome, or None if it was redirected."""
        args, subject = self._args, self._args.subject
        is_named = self._policy.names_host(subject)
        url, headers = self._filled(subject, is_named=is_named)
        # A password that the daemon has filled in may be echoed in base64, with its user's name.
        logins = (
            value for value in headers.values() if value.startswith("Basic ") and value not in args.headers.values()
        )
        self._blanker = self._progress.blanker(also=[value.removeprefix("Basic ") for value in logins])
        mode = self._mode(subject.args["headers"])
        proxy = self._proxies.choose(url.scheme, url.raw_host or "", url.port or 0)
        request = self._client.request(
            args.method, url, headers, args.wire_body, args.timeout_s, private=is_named, proxy=proxy, mode=mode
        )
        async with request as response:
            given = ((_text(name).lower(), _text(value)) for name, value in response.raw_headers)
            # The length of a body that is not sent, and an encoding that has not been undone, are still true.
            is_encoded = mode == "raw" and "content-encoding" in response.headers
            still_true = {"content-length": args.proxied and args.method == "HEAD", "content-encoding": is_encoded}
            kept = [
                (name, self._blanker.text(value)) for name, value in given if still_true.get(name, name not in _UNDONE)
            ]
            if args.follow_redirects and response.status in _REDIRECTS and "location" in response.headers:
                self._redirect(response.status, response.headers["location"], subject)
                return None
            shown = self._blanker.text(str(addresses.parse(args.url).with_user(None).with_fragment(None)))
            head = {"status": response.status, "url": shown, "headers": kept}
            setback = self._setback(response)
            if setback and response.status == 429:
                self._progress.request_ended(pause_s=setback.retry_after_s)
            # An agent that had been sent the start of this response could not be given another.
            may_be_replaced = setback is not None and self._progress.may_be_retried
            body = await self._read(response, head, may_stream=not is_encoded and not may_be_replaced)
            if is_encoded and (plain := self._plain_if_secret(body, response.headers["content-encoding"])):
                head["headers"], body = [each for each in kept if each[0] != "content-encoding"], plain
            outcome = Outcome.of(head | {"body": encodings.as_value(body)})
        return replace(outcome, soft_failure=response.status >= 400, setback=setback)

    def _mode(self, headers: dict[str, str]) -> Mode:
        """A client that has asked for no compression would not undo one, and may want an archive just as it is."""
        if not self._args.proxied:
            return "usual"
        return "decoded" if "gzip" in headers.get("accept-encoding", "") and "range" not in headers else "raw"

    def _plain_if_secret(self, body: bytes, encoding: str) -> bytes:
        """Return the plain form of a compressed body if a secret is in it, since that could not be replaced there."""
        plain = encodings.decoded(body, encoding, self._settings.limits.value_bytes) or b""
        text, own = plain.decode(errors="replace"), self._args.headers
        sent = credentials.credentials_in(addresses.parse(self._args.url), own).values()
        has_secret = self._progress.has_agents_secret(text) or any(each in text for each in sent)
        return self._blanker.replacer.replace(plain) if has_secret else b""

    def _filled(self, subject: Subject, *, is_named: bool) -> tuple[URL, dict[str, str]]:
        url = (addresses.as_written if self._args.proxied else addresses.parse)(self._args.url)
        place, secrets = subject.url, self._settings.named_secrets
        assert place
        fill = partial(secrets.fill, url=place, is_named=is_named)
        given = ((name, value) for name, value in subject.args["headers"].items() if name not in _OURS)
        headers = {name: _in_basic(fill, fill(value)) for name, value in given}
        query = fill(f"?{url.raw_query_string}", encode=_quoted) if url.raw_query_string else ""
        return URL(f"{url.with_query(None).with_fragment(None)}{query}", encoded=True), headers

    def _redirect(self, status: int, location: str, before: Subject) -> None:
        args, old = self._args, addresses.parse(self._args.url)
        new = addresses.parse(str(old.join(URL(location))))
        is_elsewhere = new.origin() != old.origin()
        if REFERENCE.search(location):
            raise Forbidden("it redirects to a URL that names one of the daemon's secrets")
        headers = {
            name: value for name, value in args.headers.items() if not (is_elsewhere and self._is_secret(name, value))
        }
        changes: dict[str, Any] = {"url": str(new), "headers": headers}
        if (status == 303 and args.method != "HEAD") or (status in (301, 302) and args.method == "POST"):
            changes |= {"method": "GET", "body": ""}
        self._args = args.model_copy(update=changes)
        verdict = self._policy.decide(self._args.subject)
        # An approval covers the site that it was given for, but no other, and no page that another rule guards.
        is_covered = (not is_elsewhere and verdict == self._policy.decide(before)) or self._policy.is_always_approved(
            "http"
        )
        if verdict.decision == "deny" or (verdict.decision == "ask" and not is_covered):
            advice = f"; request {credentials.stored_url(new)} itself" if verdict.decision == "ask" else ""
            raise Forbidden(f"a redirect led here, and {verdict.reason}{advice}")

    def _is_secret(self, header: str, value: str) -> bool:
        is_known = self._progress.has_agents_secret(value)
        return is_known or may_name_a_credential(header) or bool(REFERENCE.search(value))

    async def _read(self, response: aiohttp.ClientResponse, head: dict[str, Any], *, may_stream: bool) -> bytes:
        # A body of known length is complete already, so it waits for its commit like any other result.
        is_streamed = may_stream and self._args.stream and response.content_length is None
        if is_streamed:
            self._has_streamed = True
            self._progress.delta("head", orjson.dumps(head).decode())
        stream, started = StreamReplacer(self._blanker.replacer), time.monotonic()
        with closing(Spool()) as body:
            async for piece in response.content.iter_any():
                body.add(piece)
                if max(body.size, response.content_length or 0) > self._settings.limits.value_bytes:
                    raise _TooLarge
                if is_streamed:
                    self._send(stream.feed(piece))
                elif may_stream and self._args.proxied and time.monotonic() - started > _SLOW_DOWNLOAD_S:
                    is_streamed = True  # A client that hears nothing for much longer would give up.
                    self._progress.delta("head", orjson.dumps(head).decode())
                    self._send(stream.feed(body.read()))
            self._send(stream.finish())
            if body.is_large:
                await self._wait_for_memory(body.size)
            return self._blanker.replacer.replace(body.read())

    async def _wait_for_memory(self, size: int) -> None:
        """The memory is held until this call's task ends, by when a large result has been stored."""
        grant, task = self._responses.request(size), asyncio.current_task()
        assert task
        task.add_done_callback(lambda _: grant.release())
        await grant.wait()

    def _send(self, piece: bytes) -> None:
        value = encodings.as_value(piece)
        self._progress.delta(*(("text", value) if isinstance(value, str) else ("bytes", value["$bytes"])))


def _in_basic(fill: Callable[[str], str], header: str) -> str:
    """Fill in a secret inside a Basic header, which the client library has encoded as base64."""
    with suppress(ValueError):
        if header.startswith("Basic ") and REFERENCE.search(pair := base64.b64decode(header[6:]).decode()):
            return f"Basic {base64.b64encode(fill(pair).encode()).decode()}"
    return header


def _text(header: bytes) -> str:
    return header.decode(errors="replace")


def _quoted(text: str) -> str:
    return quote(text, safe="")
