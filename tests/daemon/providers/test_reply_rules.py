"""The daemon's rules for replies, schemas and MCP results, tested without a daemon."""

import json
from typing import Any

import pydantic
import pytest

from chidorid.effects.models.tool_loop import Turn
from chidorid.providers import schemas, stop_reasons
from chidorid.providers.messages import ProviderError, Reply

TEXT = {"type": "text", "text": "Half"}
CALL = {"type": "tool_call", "id": "a", "name": "look", "input": {}}


@pytest.mark.parametrize(
    ("reason", "of_text", "of_call"),
    [
        ("end_turn", None, None),
        ("eos", None, None),
        ("max_tokens", None, "ReplyError"),
        ("stop_sequence", None, "ReplyError"),
        ("unheard_of", None, "ReplyError"),
        ("model_context_window_exceeded", "ReplyError", "ReplyError"),
        ("content_filter: PROHIBITED_CONTENT", "ReplyError", "ReplyError"),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", "ReplyError", "ReplyError"),
        ("server_timeout", "ProviderError", "ProviderError"),
        ("network_error", "ProviderError", "ProviderError"),
    ],
)
def test_what_a_stop_reason_makes_of_text_and_of_a_tool_call(reason, of_text, of_call):
    def kind(block):
        failure = stop_reasons.failure_of(Reply([block], reason), "m", has_schema=False)
        return failure and failure.type.removeprefix("chidori.")

    assert (kind(TEXT), kind(CALL)) == (of_text, of_call)


class Empty(pydantic.BaseModel):
    pass


class Order(pydantic.BaseModel, extra="allow"):
    items: list[Empty] | None
    properties: int


class Stock(pydantic.BaseModel):
    counts: dict[str, int] | None


@pytest.mark.parametrize(
    ("annotation", "path"),
    [
        (dict[str, int], "schema"),
        (dict, "schema"),
        (Any, "schema"),
        (list[Any], "schema.items"),
        (list[Stock], "schema.$defs.Stock.properties.counts.anyOf[0]"),
    ],
)
def test_a_schema_that_anthropic_cannot_express_is_refused_with_its_path(annotation, path):
    with pytest.raises(ProviderError) as caught:
        schemas.require_closed(pydantic.TypeAdapter(annotation).json_schema())
    assert f" at {path};" in str(caught.value)


def test_a_schema_of_listed_fields_is_taken():
    schemas.require_closed(Order.model_json_schema())


def test_an_object_that_may_be_null_is_closed_too():
    schema = {"type": ["null", "object"], "properties": {"a": {"type": "string"}}}
    assert schemas.closed(schema) == schema | {"additionalProperties": False}


def turn(**args):
    return Turn.check({"messages": [{"role": "user", "content": "hi"}], **args}, "args")


def test_long_mcp_names_that_are_cut_to_the_same_stay_apart():
    tools = [{"name": f"server.{'x' * 70}{number}", "input_schema": {}} for number in range(12)]
    names = {tool.name for tool in turn(mcp_tools=tools).for_provider().tools}
    assert len(names) == 12 and max(map(len, names)) == 64


@pytest.mark.parametrize(
    ("offered_as", "part", "text", "images"),
    [
        ("mcp_tools", {"type": "resource", "resource": {"blob": "AAAA", "mime_type": "image/gif"}}, "", 1),
        ("mcp_tools", {"type": "audio", "data": "AAAA", "mime_type": "audio/wav"}, "[data of type audio/wav", 0),
        ("mcp_tools", {"type": "image", "data": "?", "mime_type": "image/png"}, "[an image that cannot", 0),
        ("mcp_tools", {"type": ["row"], "data": "AAAA"}, '[{"type"', 0),
        ("tools", {"type": "image", "data": "AAAA", "mime_type": "image/png"}, '[{"type"', 0),
    ],
)
def test_only_binary_content_of_an_mcp_tool_is_taken_out_of_its_result(offered_as, part, text, images):
    result = {"type": "tool_result", "id": "a", "content": json.dumps([part])}
    messages = [{"role": "assistant", "content": [CALL]}, {"role": "user", "content": [result]}]
    request = turn(messages=messages, **{offered_as: [{"name": "look", "input_schema": {}}]}).for_provider()
    (shown,) = request.messages[1].blocks
    assert shown.text.startswith(text) and len(shown.images) == images
