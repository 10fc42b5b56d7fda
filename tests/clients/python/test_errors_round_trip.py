"""An error that leaves a step keeps its class, cause, members and attributes, live and on replay."""

import asyncio
import enum
import json
import socket
import subprocess
import sys
import traceback
import urllib.error
import urllib.request
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import aiohttp
import httpx
import httpx2
import pydantic
import pytest
import requests
from pydantic_core import PydanticCustomError

from chidori_client import RecordedError, chidori
from chidori_client._codec import failures
from chidori_client._codec.sites import Sites
from chidori_proto.v1.common_pb2 import Failure

KEY = "sk-4f9c2b7e1d"
COOKIE = "visitor=8d1e6a0c3b"


def caught(attached, function, *args):
    """The error that the agent gets from a step, live and on replay."""
    got = []

    async def main():
        try:
            await chidori.step("fail", function, *args)
        except Exception as error:
            got.append(error)

    attached.run(main)
    attached.replay(main)
    assert len(got) == 2
    return got


def recorded(function, *args):
    """What a function raises, and the failure that is recorded for it."""
    with pytest.raises(Exception) as raised:
        function(*args)
    return raised.value, failures.to_failure(raised.value, Sites("/"))


def rebuilt(error):
    return failures.to_exception(failures.to_failure(error, Sites("/")))


def test_except_star_matches_the_members_of_a_group_and_the_rest_name_their_call(attached):
    async def fail(error):
        raise error

    async def fan_out():
        async with asyncio.TaskGroup() as group:
            group.create_task(fail(ValueError("bad page")))
            group.create_task(fail(ExceptionGroup("inner", [KeyError("k")])))

    async def main():
        try:
            await chidori.step("fan_out", fan_out)
        except* ValueError as group:
            handled.append(repr(group.exceptions))

    handled = []
    for attempt in (attached.run, attached.replay):
        with pytest.RaisesGroup(pytest.RaisesGroup(KeyError, match="inner")):
            attempt(main)
    assert handled == ["(ValueError('bad page'),)"] * 2
    group = failures.to_exception(recorded(asyncio.run, fan_out())[1], 7)
    assert failures.cause_seq(group.exceptions[0]) == 7


def test_the_cause_the_context_the_notes_and_the_frames_are_kept_through_nested_steps(attached):
    def look_up():
        try:
            {}["k"]
        except KeyError as missing:
            error = RuntimeError("lookup failed")
            error.add_note("while loading")
            raise error from missing

    async def outer():
        try:
            await chidori.step("look_up", look_up)
        except RuntimeError:
            raise OSError("gave up")  # noqa: B904

    for error in caught(attached, outer):
        inner = error.__context__
        assert type(error) is OSError and error.__cause__ is None
        assert type(inner) is RuntimeError and inner.__notes__ == ["while loading"]
        assert repr(inner.__cause__) == "KeyError('k')" and inner.__cause__.__context__ is None
        assert traceback.extract_tb(inner.__cause__.__traceback__)[-1].line == '{}["k"]'


class Code(enum.Enum):
    BUSY = "busy"


class Access(enum.Flag):
    READ, WRITE = 1, 2


@dataclass(frozen=True, slots=True)
class Line:
    price: Decimal
    due: datetime


class Patch(pydantic.BaseModel):
    name: str = ""
    email: str = ""


class Refused(Exception):
    made = 0

    def __init__(self, detail):
        Refused.made += 1
        super().__init__("refused")
        self._detail = detail

    @property
    def detail(self):
        return self._detail


@pytest.mark.parametrize(
    "detail",
    [
        Code.BUSY,
        Access.READ | Access.WRITE,
        (1, [2.0, {3}], {4: b"\xff", "$": b"text"}),
        Line(Decimal("1.10"), datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))),
        Patch(name="new"),
        [float("inf"), 2**70, Path("a/b"), timedelta(days=1, microseconds=1), ValueError("inner")],
    ],
    ids=lambda detail: type(detail).__name__,
)
def test_an_attribute_keeps_its_type_and_no_constructor_runs(detail):
    original = Refused(detail)
    made, error = Refused.made, rebuilt(original)
    assert type(error) is Refused and repr(error.detail) == repr(detail) and Refused.made == made
    assert getattr(error.detail, "model_fields_set", None) == getattr(detail, "model_fields_set", None)


def test_an_attribute_that_cannot_be_kept_says_so_when_it_is_read():
    class Registered(Exception):
        def __init_subclass__(cls):
            raise AssertionError("a stand-in was registered")

        def __repr__(self):
            return f"refused on {self.connection}"

    original = Registered("refused")
    with socket.socket() as original.connection:
        original.page, original.code = "x" * 2**20, 7
        error = rebuilt(rebuilt(original))
    assert isinstance(error, Registered) and (repr(error), error.code) == ("Registered('refused')", 7)
    with pytest.raises(AttributeError, match=r"Registered\.connection was not recorded.*socket.*inside the step"):
        _ = error.connection
    with pytest.raises(AttributeError, match="too large"):
        _ = error.page


def test_a_huge_group_and_an_error_that_leads_back_to_itself_keep_their_classes():
    assert len(rebuilt(ExceptionGroup("many", [ValueError(index) for index in range(2000)])).exceptions) == 2000
    group = rebuilt(ExceptionGroup("huge", [*(ValueError("é" * 400) for _ in range(2000)), KeyError("last")]))
    assert group.subgroup(KeyError) and "1,500 more members" in group.__notes__[0]
    first, second = KeyError("first"), OSError("second")
    first.__cause__, second.__cause__ = second, first
    assert repr(rebuilt(first).__cause__) == "OSError('second')"


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)
    code: str
    lines: list[Line] = []

    @pydantic.field_validator("code")
    @classmethod
    def known(cls, code):
        if code == "custom":
            raise PydanticCustomError("bad_code", "no code {code}", {"code": 7})
        raise ValueError("no such code")


@pytest.mark.parametrize(
    "validate",
    [
        lambda: Order(count=0, code="x"),
        lambda: Order(code="custom"),
        lambda: Order.model_validate_json('{"count": "x", "lines": 1}'),
        lambda: Order.model_validate_json("{"),
    ],
    ids=["validator", "custom", "json", "malformed"],
)
def test_a_validation_error_keeps_its_errors(validate):
    original, failure = recorded(validate)
    error = failures.to_exception(failure)
    assert type(error) is pydantic.ValidationError
    assert (str(error), error.json()) == (str(original), original.json())


def test_a_validation_error_does_not_record_an_input_that_is_hidden_or_cannot_be_kept():
    class Login(pydantic.BaseModel, hide_input_in_errors=True):
        pin: int

    for original, failure in (recorded(lambda: Login(pin=KEY)), recorded(lambda: Order(count=object()))):
        error = failures.to_exception(failure)
        assert isinstance(error, pydantic.ValidationError) and str(error) == str(original)
        assert error.errors(include_input=False) == original.errors(include_input=False)
        assert KEY.encode() not in failure.data


@pytest.mark.parametrize(
    ("fail", "names"),
    [
        (
            lambda: subprocess.run("echo out; echo err >&2; exit 3", shell=True, check=True, capture_output=True),
            "returncode cmd stdout stderr",
        ),
        (lambda: Path("/absent/a").rename("/absent/b"), "errno strerror filename filename2"),
        (lambda: b"a\xff".decode(), "encoding object start end reason"),
        (lambda: compile("1 +", "a.py", "exec"), "msg filename lineno offset text"),
        (lambda: json.loads("[1,"), "msg doc pos lineno"),
        (lambda: __import__("absent_module"), "name msg"),
    ],
    ids=["subprocess", "os", "unicode", "syntax", "json", "import"],
)
def test_the_standard_librarys_errors_keep_their_fields(fail, names):
    original, failure = recorded(fail)
    error = failures.to_exception(failure)
    assert type(error) is type(original) and (str(error), error.args) == (str(original), original.args)
    assert [getattr(error, name) for name in names.split()] == [getattr(original, name) for name in names.split()]


@pytest.fixture
def busy(site):
    """A URL that answers 429, sets a cookie and quotes the key."""
    body = json.dumps({"error": {"type": "rate_limit", "code": "slow"}, "key": KEY}).encode()
    headers = {"retry_after": "3", "set_cookie": COOKIE, "content_type": "application/json"}
    site.pages["/busy"] = lambda page: page.reply(body, 429, **headers)
    return f"{site.url}/busy"


HEADERS = {"Authorization": f"Bearer {KEY}", "X-Api-Key": KEY, "Cookie": COOKIE, "X-Trace": "t1"}


def assert_no_credentials(failure):
    assert KEY.encode() not in failure.data and COOKIE.encode() not in failure.data


@pytest.mark.parametrize("library", [httpx, httpx2, requests], ids=lambda library: library.__name__)
def test_a_status_error_keeps_its_response_and_request_without_credentials(attached, busy, library):
    def fetch():
        library.post(busy, headers=HEADERS, json={"password": KEY}).raise_for_status()

    for error in caught(attached, fetch):
        response, request = error.response, error.response.request
        assert type(error) is (requests.HTTPError if library is requests else library.HTTPStatusError)
        assert (response.status_code, response.headers["Retry-After"], str(response.url)) == (429, "3", busy)
        assert response.json()["error"]["code"] == "slow"
        assert (request.method, request.headers["x-trace"]) == ("POST", "t1")
        with pytest.raises(AttributeError, match="body may hold credentials"):
            getattr(error.request, "body" if library is requests else "content")
    kept = json.dumps(attached.records())
    assert "slow" in kept and KEY not in kept and COOKIE not in kept


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_providers_error_keeps_its_status_and_body_without_the_key(site, name):
    library = __import__(name)
    body = {"error": {"type": "rate_limit", "message": "slow down"}}
    site.pages["/models"] = site.pages["/v1/models"] = lambda page: page.reply(json.dumps(body).encode(), 429)
    client = (library.OpenAI if name == "openai" else library.Anthropic)(api_key=KEY, base_url=site.url, max_retries=0)
    original, failure = recorded(client.models.list)
    error = failures.to_exception(failure)
    assert type(error) is library.RateLimitError and str(error) == str(original)
    assert (error.status_code, error.body, error.response.json()) == (429, original.body, body)
    assert_no_credentials(failure)


def test_the_errors_of_urllib_and_aiohttp_keep_their_status_and_headers(busy):
    async def with_aiohttp():
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await session.get(busy, headers=HEADERS)

    original, failure = recorded(urllib.request.urlopen, urllib.request.Request(busy, headers=HEADERS))
    original.close()
    error = failures.to_exception(failure)
    assert isinstance(error, urllib.error.HTTPError) and (error.code, error.headers["retry-after"]) == (429, "3")
    assert "HTTP Error 429" in "".join(traceback.format_exception(error))
    with pytest.raises(AttributeError, match="not recorded"):
        error.read()
    assert_no_credentials(failure)

    _, failure = recorded(asyncio.run, with_aiohttp())
    error = failures.to_exception(failure)
    assert type(error) is aiohttp.ClientResponseError and (error.status, error.headers["retry-after"]) == (429, "3")
    assert str(error.request_info.url) == busy
    assert_no_credentials(failure)


def test_credentials_in_a_url_or_in_plain_headers_are_left_out():
    original = httpx.ConnectError("refused", request=httpx.Request("GET", f"http://u:{KEY}@a.test/?api_key={KEY}&q=1"))
    original.headers, original.sent = dict(HEADERS), {"headers": list(HEADERS.items())}
    failure = failures.to_failure(original, Sites("/"))
    error = failures.to_exception(failure)
    assert (error.request.url.params["q"], error.headers) == ("1", {"X-Trace": "t1"})
    assert_no_credentials(failure)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The name of a module that can be imported, and has not been."""
    (tmp_path / "shipping.py").write_text("class Late(TimeoutError):\n    pass\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield "shipping"
    sys.modules.pop("shipping", None)


def test_a_class_that_only_the_step_imports_is_there_on_replay(attached, module):
    def ship():
        import shipping

        raise shipping.Late("by a day")

    async def main():
        with pytest.raises(TimeoutError) as raised:
            await chidori.step("ship", ship)
        assert type(raised.value) is sys.modules.pop(module).Late

    attached.run(main)
    attached.replay(main)


def test_a_record_imports_nothing_and_its_error_still_matches_its_bases(module):
    failure = failures.to_failure(__import__(module).Late("by a day"), Sites("/"))
    del sys.modules[module]
    error = failures.to_exception(failure)
    assert isinstance(error, TimeoutError) and type(error).__name__ == "Late"
    assert type(failures.to_exception(Failure(type="shipping:Late", message="by a day"))) is RecordedError
    assert module not in sys.modules


def test_a_record_can_make_only_exceptions_and_plain_data():
    other = {"$": "object", "class": "subprocess:Popen", "fields": {"pid": 1}}
    data = {"$python": [{"type": "ValueError", "args": ["bad"], "attributes": {"child": other}}]}
    error = failures.to_exception(Failure(type="ValueError", message="bad", data=json.dumps(data).encode()))
    assert isinstance(error, ValueError) and not hasattr(error, "child")


def test_the_errors_that_the_first_release_recorded_come_back_without_their_constructors():
    def released(name, message, **data):
        return failures.to_exception(Failure(type=name, message=message, data=json.dumps(data).encode()), 3)

    error = released("FileNotFoundError", "[Errno 2] No such file: 'a'", args=[2, "No such file", "a"])
    assert type(error) is FileNotFoundError and (error.errno, error.filename) == (2, "a")
    made, error = Refused.made, released(f"{__name__}:Refused", "refused", args=["refused"], code=7)
    assert type(error) is Refused and (error.code, Refused.made, failures.cause_seq(error)) == (7, made, 3)
    error = released("pydantic_core._pydantic_core:ValidationError", "1 validation error", args=[])
    assert type(error) is RecordedError and error.args == ("1 validation error",)
