"""Spans and metrics, as a collector receives them."""

import json
from contextlib import closing

import pytest

from chidori_client import chidori
from support.box import kill, kill_tree, until
from support.collector import Collector, attributes
from support.provider import calls_tool, fails, says

ROOT = "invoke_agent agent.py"
SHORT = 'async def main(): return await chidori.prompt("the private plan", model="echo")'


@pytest.fixture
def collector():
    collector = Collector()
    yield collector
    collector.close()


def test_a_run_that_branches_and_crashes_twice_is_one_trace_with_no_span_twice(box, provider, collector):
    box.allow("tool:research")
    box.env |= provider.env | collector.env() | {"OTEL_METRICS_EXPORTER": "none"}
    box.configure("prices.m = { input = 1e5, output = 0 }")
    box.agent('async def main(input): return await chidori.prompt("try")', "strategy.py")
    box.agent("""
        @chidori.tool
        async def research():
            return await chidori.prompt("look")

        async def main():
            await research()
            await chidori.step("first", gate, "first")
            await chidori.branch([{"label": label, "source": "strategy.py"} for label in "ab"])
            await chidori.step("second", gate, "second")
    """)
    provider.will(fails(500, "cannot take the private plan", retry_after_ms=1), says("found"))
    box.start("--model", "m")
    box.reach_in_step("first")
    until(lambda: collector.named("execute_tool research"))  # It is sent when it ends, and not with its run.
    collector.is_up = False
    box.kill_agent()
    box.open("first")
    box.reach_in_step("second")
    pid = box.agent_pid()
    kill(box.daemon.pid)
    kill_tree(pid)
    box.open("second")
    run = box.json("wait", "r")
    assert len(collector.spans) == 2
    collector.is_up = True
    until(lambda: collector.named(ROOT))
    until(lambda: len(collector.spans) >= 10)
    box.ctl("replay", "agent.py", "r")
    box.ctl("daemon", "restart")
    box.ctl("daemon", "stop")

    branches = {"branch": [{"branch a": ["chat m"]}, {"branch b": ["chat m"]}]}
    assert collector.tree() == [{ROOT: [{"execute_tool research": ["chat m"]}, "step first", branches, "step second"]}]
    assert len({span.id for span in collector.spans}) == len(collector.spans) == 10
    assert len({span.trace for span in collector.spans}) == 1
    assert collector.named(ROOT)[0].events == ["resumed after a crash"] * 2
    assert sum(span.attributes.get("chidori.cost_usd", 0) for span in collector.spans) == run["cost_usd"] == 3
    first = collector.spans[0]
    assert first.events == ["retry"] and b"private plan" not in collector.received
    assert collector.named("step first")[0].events == ["resumed after a crash"]
    assert (
        first.attributes.items()
        >= {
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "m",
            "gen_ai.usage.input_tokens": 10,
            "gen_ai.usage.output_tokens": 5,
            "gen_ai.usage.cache_read.input_tokens": 0,
            "gen_ai.response.finish_reasons": ["end_turn"],
            "code.file.path": "agent.py",
        }.items()
    )

    live, collector.spans = sorted(map(repr, collector.spans)), []
    assert box.json("trace", "r", "--otlp") == {"spans": 10, "trace_id": first.trace}
    assert sorted(map(repr, collector.spans)) == live


def test_a_short_run_joins_its_callers_trace_over_grpc_and_keeps_its_text(box, collector):
    box.env |= collector.env("grpc") | {"OTEL_METRICS_EXPORTER": "none"}
    box.agent(SHORT)
    box.ctl("run", "agent.py", env={"TRACEPARENT": f"00-{'c' * 32}-{'d' * 16}-00"})  # not sampled
    box.ctl("run", "agent.py", "--id", "r", "--label", "plan=gold", env={"TRACEPARENT": f"00-{'a' * 32}-{'b' * 16}-01"})
    box.ctl("daemon", "stop")
    assert collector.tree("b" * 16) == [{ROOT: ["chat echo"]}]
    assert [span.trace for span in collector.spans] == ["a" * 32] * 2
    assert b"private plan" not in collector.received
    assert collector.received.count(b"chidori.label.plan") == 2


def test_content_has_the_conventions_shapes_and_goes_in_batches_that_the_collector_takes(box, provider, collector):
    box.allow("tool:weather")
    box.env |= provider.env | collector.env() | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"}
    box.agent("""
        @chidori.tool
        def weather(city: str) -> str:
            return "rain"

        async def main():
            await asyncio.gather(*(weather("雨" * 50_000) for _ in range(8)))
            return await chidori.prompt("Umbrella?", system="Be brief.", tools=[weather], model="m")
    """)
    provider.will(calls_tool("weather", '{"city": "Oslo"}'), says("Yes."))
    collector.max_bytes = 70_000
    box.ctl("run", "agent.py")
    (root,) = until(lambda: collector.named(ROOT))

    def said(span, key):
        return json.loads(span.attributes[f"gen_ai.{key}"])

    asked, answered = collector.named("chat m")
    call = {"type": "tool_call", "name": "weather", "arguments": '{"city":"Oslo"}'}
    assert said(asked, "system_instructions") == [{"type": "text", "content": "Be brief."}]
    assert said(asked, "output.messages") == [{"role": "assistant", "parts": [call], "finish_reason": "tool_use"}]
    assert [each["parts"][0].get("content") for each in said(answered, "input.messages")] == ["Umbrella?", None, "rain"]
    tools = collector.named("execute_tool weather")
    assert (len(tools), said(tools[-1], "tool.call.arguments")) == (9, {"city": "Oslo"})
    assert said(root, "output.messages")[0]["parts"][0]["content"] == '"Yes."'


def test_a_collector_that_hangs_holds_up_neither_a_run_nor_a_stop(box, collector):
    box.env |= collector.env() | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
    collector.is_answering.clear()
    box.agent("""
        async def main():
            await chidori.step("early", int)
            await chidori.step("hold", gate, "hold")
            raise ValueError("the private plan")
    """)
    box.start()
    assert collector.asked.wait(40)
    box.open("hold")
    box.ctl("wait", "r", code=1)
    box.ctl("daemon", "stop")
    collector.is_answering.set()
    box.ctl("daemon", "start")
    (root,) = until(lambda: collector.named(ROOT))
    assert (root.failed, root.attributes["error.type"]) == (True, "ValueError")
    assert b"private plan" not in collector.received


def test_metrics_and_headers_go_to_the_daemons_own_collector(box, provider, collector):
    box.env |= provider.env | collector.env() | {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue"}
    box.configure("prices.m = { input = 1e5, output = 0 }")
    box.agent("""
        async def main(input):
            await chidori.prompt("hello", model="m")
            return input["ask"] and await chidori.input("More?")
    """)
    box.ctl("run", "agent.py", "-i", "ask=false")
    box.ctl("run", "agent.py", "--id", "r", "-i", "ask=true", code=4)
    with closing(Collector()) as other:
        box.ctl("trace", "r", "--otlp", env=other.env() | {"OTEL_EXPORTER_OTLP_HEADERS": ""})
        assert other.spans and "blue" not in str(other.headers)
    box.ctl("daemon", "stop")

    def read(name, **labels):
        data = getattr(collector.metrics[name], collector.metrics[name].WhichOneof("data"))
        (point,) = (point for point in data.data_points if attributes(point).items() >= labels.items())
        return point.count if hasattr(point, "count") else point.as_int or point.as_double

    assert (read("chidori.runs", status="paused"), read("chidori.runs.finished", status="completed")) == (1, 1)
    assert (read("chidori.calls", function="prompt"), read("chidori.tokens", type="input")) == (2, 20)
    assert read("chidori.cost", model="openai:m") == 2
    assert read("chidori.commit.duration") > 4 and read("chidori.store.size") > 0
    assert collector.headers["x-team"] == "blue"


def test_a_past_run_goes_where_the_callers_variables_say(attached, collector):
    async def main():
        return await chidori.prompt("the private plan", model="echo")

    attached.run(main)
    box, send = attached.box, ("trace", attached.id, "--otlp")
    assert "set OTEL_EXPORTER_OTLP_ENDPOINT" in box.error(*send)
    box.ctl(*send, env=collector.env() | {"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true"})
    assert "the private plan" in collector.spans[0].attributes["gen_ai.input.messages"]
    collector.is_up = False
    assert "did not take" in box.error(*send, env=collector.env() | {"OTEL_EXPORTER_OTLP_TIMEOUT": "0.1"})
