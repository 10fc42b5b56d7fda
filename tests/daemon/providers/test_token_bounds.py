"""The most tokens that a request can use."""

import pytest

from chidorid.providers.pricing import token_bounds

WINDOW = 200_000
IMAGE = {"type": "image", "source": {"type": "base64", "data": "A" * 2_000_000}}


def says(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def bounds(body):
    return token_bounds.of_request(body, context_window=WINDOW)


@pytest.mark.parametrize(
    ("body", "output_tokens"),
    [
        ({"max_tokens": 7}, 7),
        ({"max_completion_tokens": 7, "n": 3}, 21),
        ({"max_output_tokens": 7}, 7),
        ({"max_tokens": 7, "max_completion_tokens": 9}, 9),
        ({"max_tokens": 10**9}, WINDOW),
        ({}, 128_000),
        ({"max_tokens": -1, "n": "many", "tools": 5, "messages": [{"type": []}]}, 128_000),
    ],
)
def test_output_is_bounded_by_the_requests_own_limit(body, output_tokens):
    assert bounds(body).output_tokens == output_tokens


def test_text_takes_at_most_a_token_for_each_byte():
    assert 30_000 < bounds(says({"type": "text", "text": "猫" * 10_000})).input_tokens < 32_000


def test_an_image_counts_the_same_whether_it_is_sent_or_linked():
    linked = {"type": "image_url", "image_url": {"url": "https://example.com/cat.png"}}
    assert 50_000 < bounds(says(IMAGE)).input_tokens == bounds(says(linked)).input_tokens < 52_000


@pytest.mark.parametrize(
    "body",
    [
        {"previous_response_id": "resp_1"},
        {"conversation": "conv_1"},
        {"tools": [{"type": "web_search"}]},
        {"input": [{"role": "user", "content": [{"type": "input_file", "file_id": "file_1"}]}]},
        says({"type": "document", "source": {"type": "url", "url": "https://example.com/book.pdf"}}),
    ],
)
def test_input_that_the_request_does_not_hold_may_fill_the_context_window(body):
    assert bounds(body).input_tokens == WINDOW


def test_a_tool_that_the_agent_runs_adds_only_its_own_size():
    assert bounds({"tools": [{"type": "function"}, {"name": "pay"}]}).input_tokens < 2_000
