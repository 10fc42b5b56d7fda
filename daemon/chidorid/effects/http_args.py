"""The args of `http`, and what policy sees of them."""

from typing import Annotated

from pydantic import AfterValidator, Field, PositiveFloat

from chidorid.policy.rules import Subject
from chidorid.validation import Bytes, Shape
from chidorid.web import addresses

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

    @property
    def subject(self) -> Subject:
        headers = {name.lower(): value for name, value in self.headers.items()}
        facts = {"method": self.method, "headers": headers, "body": self.body}
        return Subject("http", facts, addresses.for_policy(addresses.parse(self.url)))
