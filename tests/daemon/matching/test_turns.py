"""Which record a model request takes, and what the model is then shown, in each wire format."""

import json

import pytest

from chidorid.matching.comparing import Comparer
from chidorid.matching.conversation import Conversation
from chidorid.matching.ignore import IgnoreRules, parse_rules
from chidorid.matching.replies import Replies
from chidorid.matching.turns import Tolerances, Turns

MARK = {"cache_control": {"type": "ephemeral"}}


def user(text):
    return {"role": "user", "content": text}


def said(text):
    return {"role": "assistant", "content": text}


class Chat:
    path, field = "/v1/chat/completions", "messages"

    @staticmethod
    def turn(results):
        calls = [
            {"id": id, "type": "function", "function": {"name": "sh", "arguments": "{}"}} for id in sorted(results)
        ]
        outputs = [{"role": "tool", "tool_call_id": id, "content": text} for id, text in results.items()]
        return [{"role": "assistant", "content": None, "tool_calls": calls}, *outputs]


class Anthropic:
    path, field = "/v1/messages", "messages"

    @staticmethod
    def turn(results):
        calls = [{"type": "tool_use", "id": id, "name": "sh", "input": {}} for id in sorted(results)]
        outputs = [{"type": "tool_result", "tool_use_id": id, "content": text} for id, text in results.items()]
        return [said(calls), user(outputs)]


class Responses:
    path, field = "/v1/responses", "input"

    @staticmethod
    def turn(results):
        calls = [{"type": "function_call", "call_id": id, "name": "sh", "arguments": "{}"} for id in sorted(results)]
        outputs = [{"type": "function_call_output", "call_id": id, "output": text} for id, text in results.items()]
        return [{"type": "reasoning", "summary": []}, *calls, *outputs]


every_format = pytest.mark.parametrize("wire", [Chat, Anthropic, Responses])


def request(wire, *parts, **settings):
    """A string is the user's text, a dict has tool results by their calls' ids, and a list has whole messages."""
    history = []
    for part in parts:
        history += [user(part)] if isinstance(part, str) else wire.turn(part) if isinstance(part, dict) else part
    return {"path": wire.path, "body": {"model": "m", wire.field: history} | settings}


class Resume:
    """One process's pass over some records. The model has made the calls with `ids`, and has said `texts`."""

    def __init__(self, *records, ids="abcd", texts=(), rules=(), is_strict=False, frees_text=True):
        self.records, self.used, self.reads = dict(enumerate(records, 1)), set(), 0
        replies = Replies()
        for seq, text in enumerate([*texts, ""], 1):
            body = json.dumps([{"id": id} for id in ids])
            replies.add(seq, json.dumps({"content": [{"type": "text", "text": text}], "body": body}).encode(), b"")
        self.tolerances = Tolerances()
        comparer = Comparer(IgnoreRules(parse_rules(json.dumps(rules))), replies, frees_text=frees_text)
        self.turns = Turns(comparer, self.tolerances, self._read, self._is_unused, is_strict=is_strict)
        for seq in self.records:
            self.turns.add(seq, self._read(seq))

    def _read(self, seq):
        self.reads += 1
        return Conversation(self.records[seq])

    def _is_unused(self, seq):
        return seq not in self.used

    def _request(self, args):
        return self.turns.request(json.dumps(args).encode())

    def take(self, args):
        """Return the seq that the request takes, which is negative if it took it by its skeleton, or None."""
        match = self.turns.take(self._request(args))
        if match is None:
            return None
        self.used.add(match.seq)
        return -match.seq if match.differs else match.seq

    def live(self, args):
        sent = self._request(args)
        self.tolerances.history.learn(sent.sent, sent.restored)
        return sent.restored.args

    def wrongly_given(self, args):
        return self.turns.wrongly_given(self._request(args))


@every_format
def test_results_may_differ_and_the_model_is_shown_the_recorded_ones(wire):
    recorded, rerun = ["task", {"a": "12:00"}, {"b": "ok"}], ["task", {"a": "12:07"}, {"b": "ok"}]
    resume = Resume(*(request(wire, *recorded[:n]) for n in (1, 2, 3)))
    assert [resume.take(request(wire, *rerun[:n])) for n in (1, 2, 3)] == [1, -2, 3]
    assert resume.live(request(wire, *rerun, {"c": "12:07"})) == request(wire, *recorded, {"c": "12:07"})


@every_format
def test_a_verification_allows_no_other_result(wire):
    resume = Resume(request(wire, "task", {"a": "12:00"}), is_strict=True)
    assert resume.take(request(wire, "task", {"a": "12:07"})) is None


@every_format
def test_nothing_but_results_may_differ(wire):
    resume = Resume(request(wire, "task", {"a": "1"}, tools=["sh"]))
    for changed in (
        request(wire, "other task", {"a": "1"}, tools=["sh"]),
        request(wire, "task", {"b": "1"}, tools=["sh"]),
        request(wire, "task", {"a": "1"}, tools=["rm"]),
        request(wire, "task", {"a": "1"}, tools=["sh"], model="other"),
        request(wire, "task", {"a": "1"}, "Summarize all of this.", tools=["sh"]),
    ):
        assert resume.take(changed) is None


@every_format
def test_the_result_of_a_call_that_the_client_made_up_is_part_of_the_question(wire):
    assert Resume(request(wire, "task", {"mine": "one"})).take(request(wire, "task", {"mine": "two"})) is None


@every_format
def test_parallel_tools_may_report_in_another_order(wire):
    recorded, rerun = ["task", {"a": "1", "b": "2"}], ["task", {"b": "3", "a": "1"}]
    resume = Resume(request(wire, *recorded))
    assert resume.take(request(wire, *rerun)) == -1
    assert resume.live(request(wire, *rerun, {"c": "4"})) == request(wire, *recorded, {"c": "4"})


@every_format
def test_parallel_tools_may_report_in_another_order_in_a_verification_too(wire):
    resume = Resume(request(wire, "task", {"a": "1", "b": "2"}), is_strict=True)
    assert resume.take(request(wire, "task", {"b": "1", "a": "2"})) is None
    assert resume.take(request(wire, "task", {"b": "2", "a": "1"})) == 1


@every_format
def test_conversations_that_open_alike_and_then_part_each_get_their_own(wire):
    resume = Resume(*(request(wire, "task", *rest) for rest in ([], [], [{"a": "1"}], [{"b": "2"}])))
    asked = [[], [], [{"b": "8"}], [{"a": "8"}]]
    assert [resume.take(request(wire, "task", *rest)) for rest in asked] == [1, 2, -4, -3]
    for id, result in (("a", "1"), ("b", "2")):
        assert resume.live(request(wire, "task", {id: "8"}, {"c": "9"})) == request(
            wire, "task", {id: result}, {"c": "9"}
        )


@every_format
def test_of_two_records_with_one_skeleton_neither_is_given_until_the_other_is_taken(wire):
    resume = Resume(request(wire, "task", {"a": "left"}), request(wire, "task", {"a": "right"}))
    assert [resume.take(request(wire, "task", {"a": text})) for text in ("new", "right", "new")] == [None, 2, -1]


def test_a_request_that_was_recorded_twice_is_no_choice_of_two():
    resume = Resume(*[request(Chat, "task", {"a": "1"})] * 2)
    assert [resume.take(request(Chat, "task", {"a": "2"})) for _ in range(2)] == [-1, 2]


@every_format
def test_a_request_that_equals_a_record_which_was_given_away_is_found_out(wire):
    own, other = request(wire, "task", {"a": "left"}), request(wire, "task", {"a": "right"})
    resume = Resume(own)
    assert resume.take(other) == -1
    assert (resume.wrongly_given(own), resume.wrongly_given(other)) == (1, 0)


@every_format
def test_a_compacted_history_keeps_the_clients_changes_and_the_recorded_results(wire):
    resume = Resume(request(wire, "task", {"a": "1"}), request(wire, "task", {"a": "1"}, {"b": "2", "c": "3"}))
    assert resume.take(request(wire, "task", {"a": "7"})) == -1
    assert resume.take(request(wire, "task", {"a": "7"}, {"b": "8", "c": "9"})) == -2
    for sent, shown in (
        (["summary", {"b": "8", "c": "9"}], ["summary", {"b": "2", "c": "3"}]),
        (["task", {"a": "(cut)"}, {"b": "(cut)", "c": "9"}], ["task", {"a": "(cut)"}, {"b": "(cut)", "c": "3"}]),
    ):
        assert resume.live(request(wire, *sent, {"d": "0"})) == request(wire, *shown, {"d": "0"})


@every_format
def test_a_compaction_that_the_record_lacks_does_not_take_the_next_turn(wire):
    resume = Resume(request(wire, "task", {"a": "1"}, {"b": "2"}))
    assert resume.take(request(wire, "summary", {"b": "2"})) is None


FENCED = "Let me test.\n```bash\nmake test\n```"


@pytest.mark.parametrize(
    ("reply", "repeated"),
    [
        (FENCED, FENCED),
        ("Thought: look.\n<code>\nprint(now())\n", "Thought: look.\n<code>\nprint(now())\n</code>\nCalling tools: []"),
        ("<think>hm</think>\n" + FENCED, FENCED),
        ("", "Calling tools:\n[{'id': 'call_7', 'function': {'name': 'sh'}}]"),
    ],
)
@every_format
def test_the_text_after_a_command_may_differ(wire, reply, repeated):
    recorded, rerun = (["task", [said(repeated)], f"Observation: {each}"] for each in ("failed in 2s", "passed in 1s"))
    resume = Resume(request(wire, *recorded), texts=[reply], ids=["call_7"])
    assert resume.take(request(wire, *rerun)) == -1
    assert resume.live(request(wire, *rerun, [said("Hm.")], "Go on")) == request(
        wire, *recorded, [said("Hm.")], "Go on"
    )


@pytest.mark.parametrize(
    ("reply", "options", "after"),
    [
        ("Which one?", {"texts": ["Which one?"]}, "The tests failed in 9s"),  # The reply asks for no action.
        (FENCED, {"texts": []}, "The tests failed in 9s"),  # The reply is an example in the prompt.
        (FENCED, {"texts": [FENCED], "frees_text": False}, "The tests failed in 9s"),
        (FENCED, {"texts": [FENCED]}, "All good. Now write a changelog."),
    ],
)
def test_other_text_after_a_reply_may_not(reply, options, after):
    resume = Resume(request(Chat, "task", [said(reply)], "The tests failed in 2s"), **options)
    assert resume.take(request(Chat, "task", [said(reply)], after)) is None


def test_a_new_result_that_repeats_a_replaced_one_stays_as_it_is():
    failed, passed = ([said(FENCED), user(f"The tests {each}")] for each in ("failed", "passed"))
    resume = Resume(request(Chat, "task", failed), texts=[FENCED])
    assert resume.take(request(Chat, "task", passed)) == -1
    assert resume.live(request(Chat, "task", passed, passed)) == request(Chat, "task", failed, passed)
    assert resume.live(request(Chat, "task", passed, passed, passed)) == request(Chat, "task", failed, passed, passed)


RAN = [{"in": "results", "pattern": "(?s)And got this output:.*"}]


def chat_with_runs(*outputs, files_at):
    """Like aider, this reports commands in exchanges of its own, and moves the files' contents along the history."""
    exchanges = [[user("task"), said("Step 0.")]]
    for number, output in enumerate(outputs, 1):
        exchanges += [[user(f"I ran the tests. And got this output: {output}"), said("Ok.")]]
        exchanges += [[user("Go on."), said(f"Step {number}.")]]
    exchanges.insert(files_at, [user("The files are these."), said("I see.")])
    return request(Chat, [message for exchange in exchanges for message in exchange][:-1])


def test_a_rule_can_mark_a_result_that_stands_anywhere_in_the_history():
    recorded, rerun = (chat_with_runs(each, files_at=1) for each in ("failed", "passed"))
    assert Resume(recorded).take(rerun) is None and Resume(recorded, rules=RAN, is_strict=True).take(rerun) is None
    resume = Resume(recorded, rules=RAN)
    assert resume.take(rerun) == -1
    assert resume.live(chat_with_runs("passed", "passed", files_at=3)) == chat_with_runs("failed", "passed", files_at=3)


@every_format
@pytest.mark.parametrize("quote", [str, json.dumps])
def test_results_that_a_new_conversation_quotes_are_the_recorded_ones(wire, quote):
    old, new = (f"3 tests\nran in {each} s" for each in ("0.1", "0.25"))
    records = request(wire, "task", {"call_1": old}), request(wire, f"Summarize call_1: {quote(old)}")
    resume = Resume(*records, ids=["call_1"])
    assert resume.take(request(wire, "task", {"call_1": new})) == -1
    assert resume.take(request(wire, f"Summarize call_1: {quote(new)}")) == 2
    assert resume.live(request(wire, f"Name call_1: {quote(new)}")) == request(wire, f"Name call_1: {quote(old)}")
    assert resume.live(request(wire, f"Just now: {quote(new)}")) == request(wire, f"Just now: {quote(new)}")


def test_cache_marks_are_not_compared_and_stay_where_the_client_puts_them():
    def history(first, second=None):
        opening = user([{"type": "text", "text": "task"} | MARK]) if first is None else user("task")
        messages = [opening, *(Anthropic.turn({"a": first}) if first else ())]
        messages += Anthropic.turn({"b": second}) if second else []
        messages[-1]["content"][-1] |= MARK
        return request(Anthropic, messages)

    resume = Resume(history(None), history("old"))
    assert (resume.take(request(Anthropic, "task")), resume.take(history("new"))) == (1, -2)
    assert resume.live(history("new")) == history("old")
    assert resume.live(history("new", "next")) == history("old", "next")


def test_a_mark_on_a_replaced_text_turns_it_into_a_block():
    recorded, rerun = request(Chat, "task", {"a": "old"}), request(Chat, "task", {"a": "new"})
    rerun["body"]["messages"][-1]["content"] = [{"type": "text", "text": "new"} | MARK]
    resume = Resume(recorded)
    assert resume.take(rerun) == -1
    assert resume.live(rerun)["body"]["messages"][-1]["content"] == [{"type": "text", "text": "old"} | MARK]


@pytest.mark.parametrize("is_strict", [True, False])
def test_what_rules_ignore_is_equal_and_a_live_request_has_its_recorded_form(is_strict):
    def dated(day, *rest):
        system = [{"type": "text", "text": f"Today is day {day}."} | MARK]
        return request(Anthropic, f"task of day {day}", *rest, system=system, prompt_cache_key=f"k{day}")

    resume = Resume(dated(1), rules=[{"pattern": r"day \d+"}, {"path": "body.prompt_cache_key"}], is_strict=is_strict)
    assert resume.take(dated(22)) == 1
    assert resume.live(dated(22, {"a": "day 22"})) == dated(22 if is_strict else 1, {"a": "day 22"})


def test_an_exact_record_comes_before_one_that_is_equal_under_the_rules():
    resume = Resume(request(Chat, "job 1"), request(Chat, "job 2"), rules=[{"pattern": r"\d"}])
    assert [resume.take(request(Chat, text)) for text in ("job 2", "job 3")] == [2, 1]


def test_a_text_that_is_wholly_ignored_may_be_missing():
    recorded, rerun = request(Anthropic, "task", {"a": "1"}), request(Anthropic, "task", {"a": "1"})
    rerun["body"]["messages"][-1]["content"].append({"type": "text", "text": "<note>a file moved</note>\n"})
    resume = Resume(recorded, rules=[{"pattern": "<note>.*</note>"}])
    assert resume.take(rerun) == 1
    assert resume.live(rerun) == recorded


def test_an_items_id_is_ignored_unless_it_is_all_that_the_item_has():
    rules = [{"path": "body.input[*].id"}]
    for item, taken in ((user("task"), 1), ({"type": "item_reference"}, None)):
        resume = Resume(request(Responses, [item | {"id": "one"}]), rules=rules)
        assert resume.take(request(Responses, [item | {"id": "two"}])) == taken


@pytest.mark.parametrize("history", ["text", [1, None, [], {"content": 3}, {"role": "user", "content": [2]}], {}, []])
def test_a_body_of_any_shape_is_compared(history):
    resume = Resume({"path": "/v1/responses", "body": {"input": history}}, rules=[{"pattern": "x"}])
    assert resume.take({"path": "/v1/responses", "body": {"input": history, "n": 1}}) is None
    assert resume.take({"path": "/v1/responses", "body": {"input": history}}) == 1


def test_each_record_is_read_twice_at_most():
    ids = [f"c{n}" for n in range(40)]
    recorded, rerun = (["task", *({id: text} for id in ids)] for text in ("old", "new"))
    resume = Resume(*(request(Chat, *recorded[: n + 2]) for n in range(40)), ids=ids)
    assert [resume.take(request(Chat, *rerun[: n + 2])) for n in range(40)] == [-n for n in range(1, 41)]
    assert resume.reads == 80
