"""A streamed chat through the gateway has a cost, and its client gets the bytes that it would get without us."""

import json

import httpx2
import pytest

from chidori_client import chidori
from chidorid.providers.passthrough import stream_usage
from support.provider import chunk, fails

USAGE = {"prompt_tokens": 500_000, "completion_tokens": 0}  # a dollar
CHUNKS = [{"choices": []}, chunk(content='"usage": 1\u2028'), chunk("stop")]


def as_openai_does(exchange):
    if (exchange.body.get("stream_options") or {}).get("include_usage"):
        exchange.events([*(each | {"usage": None} for each in CHUNKS), {"choices": [], "usage": USAGE}, "[DONE]"])
    else:
        exchange.events([*CHUNKS, "[DONE]"])


def received(attached, *bodies):
    """Return what a client of the gateway receives for each body, once it has checked that replay gives the same."""

    async def main():
        key = {"authorization": f"Bearer {chidori.gateway.api_key}"}
        async with httpx2.AsyncClient(base_url=chidori.gateway.openai_base_url, headers=key, timeout=60) as http:
            return [(await http.post("/chat/completions", json=body)).text for body in bodies]

    texts = attached.run(main)
    attached.replay(main)
    return texts


def test_the_client_receives_what_the_provider_would_have_sent_it(attached, provider):
    options = [None, {"include_usage": False, "include_obfuscation": False}, {"include_usage": True}]
    plain = {"model": "house-model", "stream": True}
    bodies = [plain, *(plain | {"stream_options": each} for each in options)]
    provider.will(*[as_openai_does] * 8)
    direct = [httpx2.post(provider.url, json=body).text for body in bodies]
    assert received(attached, *bodies) == direct
    assert [record["cost_usd"] for record in attached.records()] == [1] * 4
    assert provider.requests[6].body["stream_options"] == {"include_usage": True, "include_obfuscation": False}


def test_a_server_that_refuses_the_option_is_asked_without_it_from_then_on(attached, provider):
    provider.will(fails(422, "stream_options: Extra inputs are not permitted"), as_openai_does, as_openai_does)
    body = {"model": "gpt-4o-mini", "stream": True}
    assert all(text.endswith("data: [DONE]\n\n") for text in received(attached, body, body))
    assert ["stream_options" in request.body for request in provider.requests] == [True, False, False]


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ('{"choices":[1],"usage":null,"n":1.0}', '{"choices":[1],"n":1.0}'),
        ('{"usage": null, "choices": [1]}', '{"choices": [1]}'),
        ('{"x":{"usage":1}, "choices":[1], "usage":{"a":{"b":2}}}', '{"x":{"usage":1}, "choices":[1]}'),
        ('{"error":"late","usage":{"a":1}}', '{"error":"late"}'),
    ],
)
def test_only_the_usage_is_taken_out_of_a_chunk(sent, kept):
    assert stream_usage.remove_from(f"id: 1\r\ndata: {sent}\r\n\r\n", json.loads(sent)) == (
        f"id: 1\r\ndata: {kept}\r\n\r\n"
    )


def test_a_provider_that_reports_usage_unasked_is_left_alone():
    assert stream_usage.must_be_asked_for("/v1/chat/completions", {"stream": True}, "api.openai.com")
    assert not stream_usage.must_be_asked_for("/v1/chat/completions", {"stream": True}, "openrouter.ai")
    assert not stream_usage.must_be_asked_for("/v1/responses", {"stream": True}, "api.openai.com")
