"""The args of `http`, and what policy sees of them."""

from typing import Annotated, Self

import orjson
from pydantic import AfterValidator, Field, PositiveFloat

from chidorid.policy.rules import Subject
from chidorid.rate_limits.demands import HostDemand
from chidorid.validation import Bytes, Shape
from chidorid.web import addresses

_SAFE = ("GET", "HEAD", "OPTIONS")
_GIT_FETCH = ("/git-upload-pack", "application/x-git-upload-pack-request")
_TOKEN = r"^[-!#$%&'*+.^_`|~0-9A-Za-z]+$"


def _valid_url(text: str) -> str:
    addresses.parse(text)
    return text


class HttpArgs(Shape):
    """One HTTP request. A URL or a header that could be read in two ways is refused."""

    method: Annotated[str, Field(pattern=_TOKEN, max_length=32), AfterValidator(str.upper)]
    url: Annotated[str, Field(max_length=64 * 1024), AfterValidator(_valid_url)]
    headers: dict[Annotated[str, Field(pattern=_TOKEN)], Annotated[str, Field(pattern=r"^[^\r\n\x00]*$")]] = Field(
        default_factory=dict
    )
    body: str | Bytes = ""
    timeout_s: PositiveFloat = 60
    follow_redirects: bool = True
    stream: bool = False
    # The request has come through the proxy, so it is sent as its client wrote it, and the client must get all of it.
    proxied: bool = False
    encoded_body: str | Bytes = ""  # If the client has compressed `body`, this is what it sent. It is never stored.

    @classmethod
    def read(cls, stored: bytes) -> Self:
        return cls.check(orjson.loads(stored), "args")

    def as_json(self) -> bytes:
        return orjson.dumps(self.model_dump(by_alias=True, exclude_defaults=True))

    @property
    def is_safe(self) -> bool:
        """Whether the request only reads. git fetches with a POST, which changes nothing either."""
        endpoint = self.url[self.url.rfind("/") :], self.headers.get("content-type")
        return self.method in _SAFE or (self.proxied and self.method == "POST" and endpoint == _GIT_FETCH)

    @property
    def plain_body(self) -> bytes:
        return _as_bytes(self.body)

    @property
    def wire_body(self) -> bytes:
        return _as_bytes(self.encoded_body or self.body)

    @property
    def demand(self) -> HostDemand:
        url = addresses.for_policy(addresses.parse(self.url))
        return HostDemand(url.host, url.port)

    @property
    def subject(self) -> Subject:
        headers = {name.lower(): value for name, value in self.headers.items()}
        facts = {"method": self.method, "headers": headers, "body": self.body}
        return Subject("http", facts, addresses.for_policy(addresses.parse(self.url)))


def _as_bytes(body: str | Bytes) -> bytes:
    return body.encode() if isinstance(body, str) else body.data
