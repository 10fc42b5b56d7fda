"""`http`: a request that the daemon makes and records."""

from typing import TYPE_CHECKING, Any

import orjson
from pydantic import Field

from chidori_journal.errors import Invalid
from chidorid.admission import AdmissionControl
from chidorid.effects.base import Outcome, Task
from chidorid.effects.context import EffectContext, Progress
from chidorid.effects.http_args import HttpArgs
from chidorid.policy.rules import Subject
from chidorid.rate_limits.demands import Demand
from chidorid.settings import Settings
from chidorid.validation import Bytes, Shape
from chidorid.web import addresses, credentials, varying

if TYPE_CHECKING:
    from chidorid.web.client import Client


class Http(Task[HttpArgs]):
    """Makes a request under the run's policy. Credentials are sent, but never stored."""

    function = "http"
    shape = HttpArgs

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client: Client | None = None
        self._responses = AdmissionControl()

    def label(self, args: HttpArgs) -> str:
        return f"{args.method} {args.url}"

    def excerpt(self, result: Any) -> str:
        return f"{result['status']} {result['body'] if isinstance(result['body'], str) else '(binary)'}"

    def is_unsafe(self, args: HttpArgs, *, idempotent: bool) -> bool:
        return not args.is_safe and not idempotent

    def only_reads(self, args: HttpArgs) -> bool:
        return args.is_safe

    def demand(self, args: HttpArgs, context: EffectContext) -> Demand | None:
        return args.demand if self._settings.rate_limits.has_hosts else None

    def subject(self, args: HttpArgs, context: EffectContext) -> Subject:
        return args.subject

    def stored_args(self, args: HttpArgs) -> bytes:
        kept = args.model_dump(by_alias=True, exclude_defaults=True, exclude={"headers", "timeout_s", "encoded_body"})
        kept["url"] = credentials.stored_url(addresses.parse(args.url))
        return orjson.dumps(
            kept | ({"headers": headers} if (headers := credentials.stored_headers(args.headers)) else {})
        )

    def credentials(self, args: HttpArgs) -> dict[str, str]:
        return credentials.credentials_in(addresses.parse(args.url), args.headers)

    def same_args(self, recorded: bytes, issued: bytes, *, record_format: int) -> bool:
        try:
            old, new = self.read(recorded), self.read(issued)
        except Invalid:  # An imported record may be of any shape.
            return False
        if old.proxied and new.proxied:
            (before, old_body), (now, new_body) = (varying.left_out(x.headers, x.plain_body) for x in (old, new))
            is_same = (old.method, old_body) == (new.method, new_body) and credentials.same_url(old.url, new.url)
            return is_same and credentials.same_headers(before, now, omits_credentials=False)
        return (
            credentials.same_url(old.url, new.url)
            and credentials.same_headers(old.headers, new.headers, omits_credentials=record_format == 1)
            and old.model_dump(exclude={"url", "headers"}) == new.model_dump(exclude={"url", "headers"})
        )

    def given(self, result: Any) -> Outcome:
        response = _Given.check(result, "result").model_dump(by_alias=True)
        return Outcome.of(response | {"headers": list(response["headers"].items())})

    async def perform(self, args: HttpArgs, progress: Progress) -> Outcome:
        from chidorid.effects.http_exchange import Exchange  # aiohttp is slow to import.
        from chidorid.web.client import Client

        self._client = self._client or Client()
        return await Exchange(self._client, self._settings, self._responses, args, progress).perform()

    async def close(self) -> None:
        if self._client:
            await self._client.close()


class _Given(Shape):
    status: int = 200
    url: str = ""
    headers: dict[str, str] = Field(default_factory=dict)
    body: str | Bytes = ""
