"""Every SDK treats each kind of model reply alike. To save time, one run asks for all of the replies."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import ANY

import pytest

from chidori_proto.v1 import runs_pb2 as pb
from conformance.model_replies import (
    CLAUDE,
    GPT,
    PAY_BLOCK,
    ScriptedModel,
    call,
    chunks,
    completion,
    message,
    no_quota,
    text_block,
)
from conformance.scenario import Scenario, each_sdk

LIST = {"type": "array", "items": {"type": "integer"}}
COUNTS = {"type": "object", "additionalProperties": {"type": "integer"}}
PROMPT, RESPOND, STREAM = {"op": "prompt", "pay": True}, {"op": "respond"}, {"op": "respond", "streamed": True}
DONE = completion("stop", "done")


@dataclass
class Case:
    op: dict
    model: str
    replies: list
    gives: object = None
    raises: tuple[str, str] | None = None  # the kind of error, and words in its message
    paid: list = field(default_factory=list)

    def operation(self, text):
        op = self.op | {"text": text, "model": self.model}
        return {"op": "try", "do": [op], **({"mentions": self.raises[1]} if self.raises else {})}

    @property
    def result(self):
        return {"error": self.raises[0], "mentions": True} if self.raises else self.gives


def failures(name, model, reply, kind, words):
    ways = {"prompt": PROMPT, "respond": RESPOND, "stream": STREAM}
    return {f"{name}, by {way}": Case(op, model, [reply], raises=(kind, words)) for way, op in ways.items()}


def stopped(reason, *content, kind="ReplyError"):
    return failures(f"{reason} after {len(content)}", CLAUDE, message(reason, *content), kind, reason)


PAYS = {"tool_calls": [call("pay", cents=999)]}
SIGNATURE = {"google": {"thought_signature": "c2ln"}}
THOUGHTS = {
    "reasoning_content": "I should pay.",
    "reasoning_details": [{"type": "reasoning.encrypted", "data": "c2ln"}],
}
PARTS = [{"type": "thinking", "thinking": [text_block("Hm.")]}, text_block("Paris")]
LARGE = {"input_tokens": 100_000, "output_tokens": 10_000}
SEARCHES = {"web_search_requests": 20, "web_fetch_requests": 0}
CASES = {
    **stopped("schema_enforcement_failed", PAY_BLOCK),
    **stopped("model_context_window_exceeded", PAY_BLOCK),
    **stopped("max_tokens", PAY_BLOCK),
    **stopped("a_reason_of_tomorrow", PAY_BLOCK),
    **stopped("refusal"),
    **stopped("server_timeout", text_block("Half"), kind="ProviderError"),
    **failures("error with a tool", GPT, completion("error", **PAYS), "ProviderError", "error"),
    **failures("error with text", GPT, completion("error", "The answer is"), "ProviderError", "error"),
    **failures("chat refusal", GPT, completion("stop", refusal="No."), "ReplyError", "refused"),
    "streamed error": Case(STREAM, GPT, [chunks("error", {"content": "Half"})], raises=("ProviderError", "error")),
    "cut text": Case(PROMPT, GPT, [completion("length", "Half")], "Half"),
    "cut value": Case(PROMPT | {"schema": LIST}, GPT, [completion("length", "{")], raises=("ReplyError", "max_tokens")),
    "tool": Case(PROMPT, GPT, [completion("tool_calls", tool_calls=[call("pay", cents=7)]), DONE], "done", paid=[7]),
    "paused": Case(
        PROMPT,
        CLAUDE,
        [message("pause_turn", text_block("a")), message("compaction", text_block("b")), message("end_turn")],
        "",
    ),
    "list": Case(PROMPT | {"schema": LIST}, CLAUDE, [message("end_turn", text_block('{"value": [1]}'))], [1]),
    "mapping": Case(PROMPT | {"schema": COUNTS}, GPT, [completion("stop", '{"a": 1}')], {"a": 1}),
    "misfit": Case(
        PROMPT | {"schema": COUNTS}, GPT, [completion("stop", '{"a": "x"}')], raises=("ReplyError", "not fit")
    ),
    "any": Case(PROMPT | {"schema": {}}, GPT, [completion("stop", '{"value": "x"}')], "x"),
    "mapping from Claude": Case(PROMPT | {"schema": COUNTS}, CLAUDE, [], raises=("ProviderError", "dict[str, int]")),
    "any from Claude": Case(PROMPT | {"schema": {}}, CLAUDE, [], raises=("ProviderError", "any type")),
    "signature": Case(
        PROMPT,
        GPT,
        [completion("tool_calls", tool_calls=[call("pay", cents=1) | {"extra_content": SIGNATURE}]), DONE],
        "done",
        paid=[1],
    ),
    "reasoning": Case(
        PROMPT,
        GPT,
        [completion("tool_calls", "", tool_calls=[call("pay", cents=2)], **THOUGHTS), DONE],
        "done",
        paid=[2],
    ),
    "list content": Case(PROMPT, GPT, [completion("stop", PARTS)], "Paris"),
    "quota": Case(PROMPT, GPT, [no_quota], raises=("ProviderError", "quota")),
    "no index": Case(
        STREAM,
        GPT,
        [
            chunks(
                "tool_calls", {"tool_calls": [call("pay", "a", cents=1)]}, {"tool_calls": [call("pay", "b", cents=2)]}
            )
        ],
        {
            "text": "",
            "calls": [{"id": "a", "input": {"cents": 1}}, {"id": "b", "input": {"cents": 2}}],
            "cost_usd": ANY,
        },
    ),
    "priority": Case(
        RESPOND,
        "openai:gpt-5.4",
        [completion("stop", "Hi", model="gpt-5.4", tokens=(100_000, 10_000), service_tier="priority")],
        {"text": "Hi", "calls": [], "cost_usd": pytest.approx(0.80)},
    ),
    "fast search": Case(
        RESPOND,
        "anthropic:claude-opus-4-8",
        [
            message(
                "end_turn", text_block("Hi"), model="claude-opus-4-8", speed="fast", server_tool_use=SEARCHES, **LARGE
            )
        ],
        {"text": "Hi", "calls": [], "cost_usd": pytest.approx(1.70)},
    ),
}


@pytest.fixture
def script(harness, monkeypatch):
    def install(replies):
        model = ScriptedModel(replies)
        for path in model.PATHS:
            monkeypatch.setitem(harness.site.pages, path, model)
        return model.requests

    return install


def finished(harness, sdk, program):
    run = harness.new_run(sdk, Scenario(program)).launch()
    run.advance()
    return run


def assert_replays(run, sdk, run_id=None):
    response = run.replay(sdk, run_id)
    assert not response.error and not response.HasField("divergence"), response


@each_sdk()
def test_each_reply_has_its_right_result(harness, script, sdk):
    requests = script({text: case.replies for text, case in CASES.items()})
    run = finished(harness, sdk, [case.operation(text) for text, case in CASES.items()])
    assert dict(zip(CASES, run.output(), strict=True)) == {text: case.result for text, case in CASES.items()}
    assert run.effects() == [f"paid {cents}" for case in CASES.values() for cents in case.paid]
    assert {text: len(sent) for text, sent in requests.items()} == {t: len(case.replies) for t, case in CASES.items()}
    assert requests["mapping"][0]["response_format"]["json_schema"]["schema"] == COUNTS
    assert requests["list"][0]["output_config"]["format"]["schema"]["properties"] == {"value": LIST}
    assert requests["signature"][1]["messages"][1]["tool_calls"][0]["extra_content"] == SIGNATURE
    assert requests["reasoning"][1]["messages"][1].items() >= THOUGHTS.items()
    assert_replays(run, sdk)


@each_sdk()
def test_a_retry_asks_again_after_a_refusal_that_was_paid_for(harness, script, sdk):
    script({"hi": [message("refusal", text_block("No.")), message("end_turn", text_block("Hello."))]})
    run = finished(harness, sdk, [{"op": "prompt", "text": "hi", "model": CLAUDE}])
    assert run.state.status == pb.STATUS_FAILED and "refused" in run.state.failure.message
    assert json.loads(run.state.failure.data)["text"] == "No."
    assert harness.box.lines("trace", run.id)[0]["cost_usd"] > 0
    harness.runs.Resume(pb.ResumeRequest(run_id=run.id, retry_failed=True))
    run.advance()
    assert run.output() == ["Hello."]


def test_a_retry_asks_again_after_an_answer_that_is_not_json(harness, script):
    script({"hi": [completion("stop", "Sure!"), completion("stop", '{"value": [1]}')]})
    run = finished(harness, "python", [{"op": "prompt", "text": "hi", "model": GPT, "schema": LIST}])
    assert "does not fit the schema" in run.state.failure.message
    harness.runs.Resume(pb.ResumeRequest(run_id=run.id, retry_failed=True))
    run.advance()
    assert run.output() == [[1]]


@each_sdk()
def test_mcp_tools_keep_names_of_their_own_and_show_their_images(harness, script, sdk):
    names = ["pay", "photo", "get_it", "desk_get_it", "desk_get_it_2", "desk_pay"]
    calls = [call(name, id=name) for name in names[1:]]
    requests = script({"look": [completion("tool_calls", tool_calls=calls), DONE]})
    run = finished(harness, sdk, [PROMPT | {"text": "look", "model": GPT, "mcp": ["desk"]}])
    assert run.output() == ["done"]
    sent = requests["look"][1]
    assert [tool["function"]["name"] for tool in sent["tools"]] == names
    *results, shown = (each["content"] for each in sent["messages"][2:])
    assert results == ["The desk.", "from get.it", "from get/it", "from get_it", "from pay"]
    assert shown[1] == {"type": "image_url", "image_url": {"url": "data:image/png;base64,iVBORw=="}}


@pytest.fixture(scope="session")  # A worker may come back to this module, and the harness then has the run already.
def old_run(harness):
    """The SDK of 0.1.0 wrapped a schema, gave two MCP tools one name, and accepted replies that are failures today."""
    harness.box.ctl("import", Path(__file__).with_name("recorded-by-0.1.0") / "prompts", "--id", "old-prompts")
    return "old-prompts"


@each_sdk()
def test_the_prompts_that_the_first_release_recorded_replay(harness, old_run, sdk):
    assert_replays(harness.new_run(sdk, Scenario([])), sdk, old_run)
