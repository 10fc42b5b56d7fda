"""The rules of the shared limits, on a clock that the test moves."""

import asyncio
import tomllib
from functools import partial, wraps

import pytest

from chidori_journal.errors import Invalid
from chidorid.config import Config
from chidorid.providers.pricing import token_bounds
from chidorid.rate_limits import limiter as limiter_module
from chidorid.rate_limits.demands import HostDemand, LimitTables, ModelDemand
from chidorid.rate_limits.limiter import Limiter, Ticket


def tables(text):
    return LimitTables(Config.check(tomllib.loads(text), ""))


def asks(tokens=1, model="m"):
    return ModelDemand("openai", model, lambda: tokens)


class World:
    """A limiter with its clock and its disk. `sent` has the names of the requests that it has let go."""

    def __init__(self):
        self.now_ms, self.disk, self.sent, self.permits = 1_000_000_000, {}, [], {}
        self.load, self.save = self.disk.get, self.disk.__setitem__

    def start(self, config):
        self.limiter = Limiter(tables(config), self)

    def request(self, name, demand=None, owner="run"):
        demand = demand or asks()
        ticket = Ticket(demand, owner, partial(self._send, name, demand))
        if self.limiter.obstacle(demand):
            self.limiter.enqueue(ticket)
        else:
            self._send(name, demand)
        return ticket

    def _send(self, name, demand):
        self.sent.append(name)
        self.permits[name] = self.limiter.take(demand)

    async def end(self, name, tokens=None):
        self.permits[name].release(tokens)
        await self.wait(0)

    async def wait(self, seconds):
        self.now_ms += seconds * 1000
        for _ in range(5):  # After a stall, one long sleep could end in the same turn as the limiter's timer.
            await asyncio.sleep(0.001)


@pytest.fixture
def world(monkeypatch):
    world = World()
    monkeypatch.setattr(limiter_module, "now_ms", lambda: world.now_ms)
    monkeypatch.setattr(limiter_module, "_RECHECK_MS", 0)
    return world


def on_a_loop(test):
    return wraps(test)(lambda world: asyncio.run(test(world)))


@on_a_loop
async def test_runs_take_turns(world):
    world.start("providers.openai.max_concurrent = 1")
    for index in range(1000):
        world.request(f"big{index}", owner="big")
    world.request("small0", owner="small")
    cancelled = world.request("never", owner="other")
    world.request("small1", owner="small")
    world.limiter.cancel(cancelled)
    for _ in range(5):
        await world.end(world.sent[-1])
    assert world.sent == ["big0", "big1", "small0", "big2", "small1", "big3"]


@on_a_loop
async def test_no_minute_has_more_requests_than_the_limit_even_across_a_restart(world):
    config = "providers.openai.requests_per_minute = 2"
    world.start(config)
    world.request("a")
    await world.wait(30)
    world.request("b")
    world.start(config)
    world.request("c")
    world.request("d")
    await world.wait(30)
    assert world.sent == ["a", "b"]
    await world.wait(2)
    assert world.sent == ["a", "b", "c"]
    await world.wait(30)
    assert world.sent == ["a", "b", "c", "d"]


@on_a_loop
async def test_real_usage_replaces_the_estimate(world):
    world.start("providers.openai.tokens_per_minute = 1000")
    for name in "abc":
        world.request(name, asks(600))
    await world.end("a", 100)
    assert world.sent == ["a", "b"]
    await world.end("b", 900)
    assert world.limiter.obstacle(asks(1)).setting == "providers.openai.tokens_per_minute"
    await world.wait(62)
    assert world.sent == ["a", "b", "c"]


@on_a_loop
async def test_a_request_larger_than_the_limit_gets_a_minute_to_itself(world):
    world.start("providers.openai.tokens_per_minute = 1000")
    world.request("first", asks(10))
    world.request("huge", asks(5000), owner="a")
    await world.wait(30)
    world.request("later", asks(10), owner="b")
    await world.wait(32)
    assert world.sent == ["first", "huge"]
    await world.wait(62)
    assert world.sent == ["first", "huge", "later"]


@on_a_loop
async def test_a_full_model_holds_up_no_other_and_counts_against_its_provider(world):
    world.start("providers.openai = { max_concurrent = 2, models.slow.max_concurrent = 1 }")
    world.request("slow1", asks(model="slow"))
    world.request("slow2", asks(model="slow"))
    world.request("fast1")
    world.request("fast2")
    await world.end("fast1")
    assert world.sent == ["slow1", "fast1", "fast2"]
    await world.end("slow1")
    assert world.sent[-1] == "slow2"


@on_a_loop
async def test_retry_after_pauses_a_provider_that_has_no_limits_even_across_a_restart(world):
    world.start("")
    world.request("refused")
    world.permits["refused"].pause(20)
    world.start("")
    world.request("other model", asks(model="other"), owner="other")
    world.request("other provider", ModelDemand("anthropic", "m", int))
    await world.wait(19)
    assert world.sent == ["refused", "other provider"]
    await world.wait(1)
    assert world.sent[-1] == "other model"


@on_a_loop
async def test_a_clock_that_is_set_back_holds_a_request_for_a_minute_at_most(world):
    world.start("providers.openai.requests_per_minute = 1")
    world.request("a")
    world.request("b")
    await world.wait(-3600)
    await world.wait(62)
    assert world.sent == ["a", "b"]


def test_a_models_table_may_have_its_provider_in_its_name():
    found = tables('providers.openai.models."openai:gpt-4.1".max_concurrent = 1')
    assert found.names_for(ModelDemand("openai", "gpt-4.1", int))[1:] == ['providers.openai.models."gpt-4.1"']


def test_a_host_matches_by_name_wildcard_and_port():
    found = tables('hosts = { "API.example.com" = {}, "*.example.com" = {}, "localhost:81" = {}, "[::1]" = {} }')
    counts = [("api.example.com", 443, 2), ("example.com", 443, 0), ("localhost", 81, 1), ("localhost", 82, 0)]
    assert [(host, port, len(found.names_for(HostDemand(host, port)))) for host, port, _ in counts] == counts
    assert found.names_for(HostDemand("::1", 80)) == ['hosts."[::1]"']


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("providers.openai.max_concurrent = 0", "max_concurrent: Input should be greater than 0"),
        ('providers.openai.models.m.requests_per_minute = "many"', "requests_per_minute"),
        ('hosts."https://example.com".max_concurrent = 1', "with no scheme or path"),
        ('hosts."example.com".tokens_per_minute = 1', "unknown key"),
    ],
)
def test_a_bad_limit_is_refused(config, cause):
    with pytest.raises(Invalid, match=cause):
        tables(config)


def test_an_estimate_counts_text_images_and_the_largest_reply():
    text = {"role": "user", "content": "x" * 4000}
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x" * 10**6}}]}
    assert 1500 < token_bounds.estimate({"messages": [text], "max_tokens": 500}) < 1550
    assert 2600 < token_bounds.estimate({"messages": [image]}) < 2650
