"""The options and the response of `chidori.http`."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

from chidori_client.errors import HttpError, Origin
from chidori_client.retries import Retry


class HttpOptions(TypedDict, total=False):
    """The keyword arguments of `chidori.http`, which describes them."""

    params: Mapping[str, Any] | None
    headers: Mapping[str, str] | None
    json: Any
    body: str | bytes | None
    timeout: float | None
    follow_redirects: bool
    idempotent: bool
    retry: Retry | None
    key: str | None


class Headers(Mapping[str, str]):
    """A response's headers. Names are looked up in any case, and the values of a repeated header are joined."""

    def __init__(self, pairs: list[tuple[str, str]]) -> None:
        self._joined: dict[str, str] = {}
        for name, value in pairs:
            self._joined[name] = f"{self._joined[name]}, {value}" if name in self._joined else value

    def __getitem__(self, name: str) -> str:
        return self._joined[name.lower()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._joined)

    def __len__(self) -> int:
        return len(self._joined)

    def __repr__(self) -> str:
        return repr(self._joined)


@dataclass(frozen=True, slots=True)
class HttpResponse:
    """A recorded HTTP response.

    Attributes:
        status: The status code. An error status raises nothing until you call `raise_for_status`.
        url: The URL that answered.
        headers: The headers, whose names may be given in any case.
        content: The body.
    """

    status: int
    url: str
    headers: Mapping[str, str]
    content: bytes
    _seq: int = field(default=0, repr=False, compare=False)

    @property
    def text(self) -> str:
        """The body, decoded with the charset in `Content-Type`, or else as UTF-8."""
        from email.message import Message  # It is slow to import.

        header = Message()
        header["content-type"] = self.headers.get("content-type", "")
        return self.content.decode(header.get_content_charset("utf-8"), "replace")

    def json(self) -> Any:
        """Parse the body as JSON."""
        return json.loads(self.content)

    def raise_for_status(self) -> Self:
        """Raise `HttpError` if the status is 400 or more, and otherwise return this response."""
        if self.status < 400:
            return self
        error = HttpError(f"HTTP {self.status} from {self.url}")
        error.status = self.status
        # The cause names the call, so that `--retry-failed` makes this request again.
        raise error from Origin(self._seq, "")
