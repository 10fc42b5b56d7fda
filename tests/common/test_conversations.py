"""How requests to models add up to conversations."""

import orjson
import pytest

from chidori_common.views.run_view.conversations import Conversations
from chidori_proto.v1.history_pb2 import Record, ToolCall

ARGUMENTS = '{"city":"Oslo"}'


class Run:
    """Makes the records of prompts, and reads back the conversations."""

    def __init__(self):
        self.conversations, self.seq = Conversations(), 0

    def add(self, args, result, **fields):
        self.seq += 1
        fields = {"state": "completed" if result else "failed"} | fields
        record = Record(seq=self.seq, function="prompt", args=orjson.dumps(args), result=orjson.dumps(result), **fields)
        self.conversations.add(record)
        return record

    def ask(self, history, reply, system="", **fields):
        """A text that starts with a capital is the assistant's. With None for a reply, the request fails."""
        messages = [{"role": "assistant" if text[0].isupper() else "user", "content": text} for text in history]
        result = reply and {"content": [{"type": "text", "text": reply}]}
        return self.add({"messages": messages, "system": system}, result, **fields)

    def messages(self):
        return [
            [each for turn in chat.turns for each in (*turn["inserted"], *turn["said"], turn["reply"]) if each]
            for chat in self.conversations.by_id.values()
        ]

    def chats(self):
        return [[part["text"] for message in chat for part in message["parts"]] for chat in self.messages()]


@pytest.fixture
def run():
    return Run()


def test_two_chats_that_start_with_the_same_exchange_stay_apart(run):
    run.ask(["hi"], "Hello")
    run.ask(["hi"], "Hello")
    run.ask(["hi", "Hello", "ann"], "A")
    run.ask(["hi", "Hello", "bob"], "B")
    assert run.chats() == [["hi", "Hello", "ann", "A"], ["hi", "Hello", "bob", "B"]]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_two_trimmed_chats_that_share_an_exchange_stay_apart(run, order):
    for who in "ab":
        run.ask([f"{who}1"], f"R{who}1")
        run.ask([f"{who}1", f"R{who}1", f"{who}2"], f"R{who}2")
        run.ask([f"{who}2", f"R{who}2", "thanks"], "Welcome")
    for who in order:
        run.ask([f"R{who}2", "thanks", "Welcome", f"{who}3"], f"R{who}3")
    assert run.chats() == [
        [f"{who}1", f"R{who}1", f"{who}2", f"R{who}2", "thanks", "Welcome", f"{who}3", f"R{who}3"] for who in "ab"
    ]


def test_a_history_from_elsewhere_is_not_joined_to_a_chat_that_shares_one_exchange(run):
    run.ask(["ann"], "A")
    run.ask(["ann", "A", "thanks"], "Welcome")
    run.ask(["bob", "B", "thanks", "Welcome", "secret"], "C")
    assert run.chats() == [["ann", "A", "thanks", "Welcome"], ["bob", "B", "thanks", "Welcome", "secret", "C"]]


def test_a_turn_that_fits_two_chats_equally_joins_neither(run):
    for who in "ab":
        run.ask([who], who.upper())
        run.ask([who, who.upper(), "thanks"], "Welcome")
    run.ask(["thanks", "Welcome", "whose?"], "C")
    assert [chat[-2] for chat in run.chats()] == ["thanks", "thanks", "whose?"]


def test_system_prompts_tell_two_chats_apart(run):
    for who in "ab":
        run.ask(["hi"], "Hello", system=who)
    run.ask(["hi", "Hello", "bob"], "B", system="b")
    assert run.chats() == [["hi", "Hello"], ["hi", "Hello", "bob", "B"]]


ONE_CHAT = {
    "a sliding window": (
        [(["q1"], "A1"), (["q1", "A1", "q2"], "A2"), (["q2", "A2", "q3"], "A3"), (["A3", "q4"], "A4")],
        ["q1", "A1", "q2", "A2", "q3", "A3", "q4", "A4"],
    ),
    "a summary": (
        [(["q1"], "A1"), (["q1", "A1", "q2"], "A2"), (["so far", "q2", "A2", "q3"], "A3")],
        ["q1", "A1", "q2", "A2", "so far", "q3", "A3"],
    ),
    "retrieved text in the question": (
        [(["doc 1: q1"], "A1"), (["q1", "A1", "doc 2: q2"], "A2"), (["q1", "A1", "q2", "A2", "doc 3: q3"], "A3")],
        ["doc 1: q1", "A1", "doc 2: q2", "A2", "doc 3: q3", "A3"],
    ),
    "retrieved text before the question": (
        [(["doc 1", "q1"], "A1"), (["q1", "A1", "doc 2", "q2"], "A2"), (["q1", "A1", "q2", "A2", "doc 3", "q3"], "A3")],
        ["doc 1", "q1", "A1", "doc 2", "q2", "A2", "doc 3", "q3", "A3"],
    ),
    "retrieved text at the start": (
        [(["doc 1", "q1"], "A1"), (["doc 2", "q1", "A1", "q2"], "A2")],
        ["doc 1", "q1", "A1", "doc 2", "q2", "A2"],
    ),
    "a failed first turn": ([(["q1"], None), (["q1"], "A1"), (["q1", "A1", "q2"], "A2")], ["q1", "A1", "q2", "A2"]),
    "a failed later turn": (
        [(["q1"], "A1"), (["q1", "A1", "q2"], None), (["q1", "A1", "q2"], None), (["q1", "A1", "q2", "q3"], "A3")],
        ["q1", "A1", "q2", "q3", "A3"],
    ),
    "a reply that was thrown away": (
        [
            (["q1"], "A1"),
            (["q1", "A1", "q2"], "Bad"),
            (["q1", "A1", "q2"], "A2"),
            (["q1", "A1", "q2", "A2", "q3"], "A3"),
        ],
        ["q1", "A1", "q2", "Bad", "A2", "q3", "A3"],
    ),
    "replies that the agent made up": (
        [(["file", "Ok", "q1"], "A1"), (["q1", "A1", "a", "Ok", "b", "Ok", "c", "Ok", "q2"], "A2")],
        ["file", "Ok", "q1", "A1", "a", "Ok", "b", "Ok", "c", "Ok", "q2", "A2"],
    ),
    "a reworded reply": ([(["q1"], "A1"), (["q1", "Short", "q2"], "A2")], ["q1", "A1", "Short", "q2", "A2"]),
    "a transcript in one message": ([(["q1"], "A1"), (["q1 A1 q2"], "A2")], ["q1", "A1", " A1 q2", "A2"]),
}


@pytest.mark.parametrize("name", ONE_CHAT)
def test_one_chat_stays_whole(run, name):
    requests, shown = ONE_CHAT[name]
    for history, reply in requests:
        run.ask(history, reply)
    assert run.chats() == [shown]


def test_another_question_at_an_earlier_point_branches_off(run):
    run.ask(["q1"], "A1")
    run.ask(["q1", "A1", "q2"], "A2")
    run.ask(["q1", "A1", "other"], "B2")
    assert run.chats() == [["q1", "A1", "q2", "A2"], ["other", "B2"]]
    assert run.conversations.by_id[3].summary["continues"] == 1


def test_a_turn_is_updated_when_its_reply_comes_and_totals_follow(run):
    run.ask(["q1"], "A1", usage={"input_tokens": 10}, cost_usd=0.25, inherited=True)
    record = run.ask(["q1", "A1", "q2"], "A2", state="open")
    chat = run.conversations.by_id[1]
    assert run.chats() == [["q1", "A1", "q2"]] and chat.summary["cost_usd"] == 0.25
    record.MergeFrom(Record(state="completed", usage={"input_tokens": 20}, cost_usd=0.5))
    run.conversations.add(record)
    run.conversations.add(record)
    assert run.chats() == [["q1", "A1", "q2", "A2"]]
    assert (chat.summary["cost_usd"], chat.summary["inherited_cost_usd"]) == (0.75, 0.25)
    assert chat.summary["token_usage"]["input_tokens"] == 30
    run.ask(["q1", "A1", "q2", "A2", "q3"], "A3", usage={"input_tokens": 1})
    assert (chat.summary["cost_usd"], chat.summary["known_cost_usd"]) == (None, 0.75)


def test_a_long_chat_takes_room_in_proportion_to_its_turns(run):
    history, sizes = [], []
    for turn in range(100):
        history.append(f"q{turn} " * 100)
        run.ask(history, reply := f"A{turn} " * 100, system="rules " * 1000)
        history.append(reply)
        sizes.append(len(orjson.dumps(run.conversations.by_id[1].turns)))
    assert sizes[99] < 2.1 * sizes[49]


def gateway(path, **body):
    return {"path": path, "body": body}


def whole(body):
    return {"content": [], "body": orjson.dumps(body).decode()}


QUESTION = {"role": "user", "content": "Umbrella?"}
YES = {"content": [{"type": "text", "text": "Yes."}]}
STREAMED = {"content": [{"type": "tool_call", "name": name} for name in ("weather", "clock")], "body": "data: [DONE]"}
CHAT_CALLS = [
    {"id": "w", "function": {"name": "weather", "arguments": ARGUMENTS}},
    {"id": "c", "function": {"name": "clock", "arguments": "{}"}},
]
CHAT = [{"role": "system", "content": "Be brief."}, QUESTION]
CHAT_AFTER = [
    {"role": "assistant", "tool_calls": CHAT_CALLS},
    {"role": "tool", "tool_call_id": "c", "content": "noon"},
    {"role": "tool", "tool_call_id": "w", "content": "rain"},
]
ITEMS = [
    {"type": "function_call", "call_id": "w", "name": "weather", "arguments": ARGUMENTS},
    {"type": "custom_tool_call", "call_id": "c", "name": "clock", "input": "{}"},
]
OUTPUTS = [
    {"type": "custom_tool_call_output", "call_id": "c", "output": "noon"},
    {"type": "function_call_output", "call_id": "w", "output": "rain"},
]


def blocks(call_type, id_key):
    calls = [
        {"type": call_type, "id": "w", "name": "weather", "input": {"city": "Oslo"}},
        {"type": call_type, "id": "c", "name": "clock", "input": {}},
    ]
    results = [
        {"type": "tool_result", id_key: "c", "content": "noon"},
        {"type": "tool_result", id_key: "w", "content": [{"type": "text", "text": "rain"}]},
    ]
    return [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]


FORMATS = {
    "sdk": (
        {"system": "Be brief.", "messages": [QUESTION]},
        {"content": blocks("tool_call", "id")[0]["content"]},
        {"system": "Be brief.", "messages": [QUESTION, *blocks("tool_call", "id")]},
    ),
    "chat completions": (
        gateway("/v1/chat/completions", messages=CHAT),
        whole({"choices": [{"message": CHAT_AFTER[0]}]}),
        gateway("/v1/chat/completions", messages=CHAT + CHAT_AFTER),
    ),
    "messages, streamed": (
        gateway("/v1/messages", system=[{"type": "text", "text": "Be brief."}], messages=[QUESTION]),
        STREAMED,
        gateway("/v1/messages", system="Be brief.", messages=[QUESTION, *blocks("tool_use", "tool_use_id")]),
    ),
    "responses": (
        gateway("/v1/responses", instructions="Be brief.", input=[QUESTION]),
        {"content": [], "body": f"data: {orjson.dumps({'response': {'output': ITEMS}}).decode()}\n\n"},
        gateway("/v1/responses", instructions="Be brief.", input=[QUESTION, *ITEMS, *OUTPUTS]),
    ),
    "responses, stored": (
        gateway("/v1/responses", instructions="Be brief.", input="Umbrella?"),
        whole({"id": "r1", "output": ITEMS}),
        gateway("/v1/responses", instructions="Be brief.", input=OUTPUTS, previous_response_id="r1"),
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_reads_as_a_chat_whose_results_are_tied_to_their_calls(run, name):
    first, reply, second = FORMATS[name]
    streamed = [ToolCall(name="weather", arguments=ARGUMENTS), ToolCall(name="clock", arguments="{}")]
    run.add(first, reply, tool_calls=streamed if reply is STREAMED else [])
    run.add(second, YES)
    (chat,) = run.messages()
    assert [(message["role"], *part.values()) for message in chat for part in message["parts"]] == [
        ("user", "text", "Umbrella?", "", None),
        ("assistant", "call", ARGUMENTS, "weather", None),
        ("assistant", "call", "{}", "clock", None),
        ("tool", "result", "noon", "clock", 1),
        ("tool", "result", "rain", "weather", 0),
        ("assistant", "text", "Yes.", "", None),
    ]
    assert [turn["system"] for turn in run.conversations.by_id[1].turns] == [["Be brief."], []]


def test_a_body_of_any_shape_is_shown_and_an_embedding_is_no_chat(run):
    run.add(gateway("/v1/chat/completions", messages=[7, {"role": ["?"], "content": {"odd": 1}}]), YES)
    run.add(gateway("/v1/embeddings", input=["a"]), YES)
    run.add("imported", "text")
    assert run.chats() == [["7", '{"odd":1}', "Yes."], ["imported", "text"]]
