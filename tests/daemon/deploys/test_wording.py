"""Which texts of a recorded call an upgrade may reword, and the edits that keep the new words."""

import orjson
import pytest

from chidori_journal.model import edits
from chidorid.matching.wording import Wording, reworded, similarity

USER, OTHER_USER = {"role": "user", "content": "Hi"}, {"role": "user", "content": "Hello"}
SYSTEM, DEVELOPER = {"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Be kind."}


def turn(*messages, **fields):
    return {"messages": list(messages), **fields}


def native(**body):
    return {"path": "/v1/responses", "body": body}


def blocks(**block):
    return {"role": "user", "content": [block]}


@pytest.mark.parametrize(
    ("recorded", "issued", "least"),
    [
        (turn(USER, system="a"), turn(USER, system="b"), Wording.SYSTEM_PROMPT),
        (turn(USER), turn(USER, system="b"), Wording.SYSTEM_PROMPT),
        (turn(SYSTEM, USER), turn(USER), Wording.SYSTEM_PROMPT),
        (native(input=[USER], instructions="a"), native(input=[DEVELOPER, USER]), Wording.SYSTEM_PROMPT),
        (turn(USER), turn(SYSTEM, OTHER_USER), Wording.ANY_TEXT),
        (native(input="a"), native(input="b"), Wording.ANY_TEXT),
        (turn(blocks(type="text", text="a")), turn(blocks(type="text", text="b")), Wording.ANY_TEXT),
        (turn(USER), turn(USER, USER), None),
        (turn(USER), turn(USER | {"role": "assistant"}), None),
        (turn(USER, model="a"), turn(USER, model="b"), None),
        (turn(USER, tools=[{"description": "a"}]), turn(USER, tools=[{"description": "b"}]), None),
        (turn(blocks(type="tool_result", content="a")), turn(blocks(type="tool_result", content="b")), None),
        (
            native(messages=[{"role": "tool", "content": "a"}]),
            native(messages=[{"role": "tool", "content": "b"}]),
            None,
        ),
    ],
)
def test_a_change_is_allowed_from_its_level_on_and_its_edits_give_the_new_call(recorded, issued, least):
    for allowed in Wording:
        is_allowed = least is not None and allowed.value >= least.value
        assert (reworded("prompt", recorded, issued, allowed) == issued) == is_allowed
    changes = orjson.dumps(list(edits.between(recorded, issued)))
    assert orjson.loads(edits.applied(orjson.dumps(recorded), changes)) == issued


def test_a_template_may_change_its_text_but_not_its_variables_and_a_tool_nothing():
    old = {"source": "a", "vars": {"x": 1}}
    assert reworded("template", old, {"source": "b", "vars": {"x": 2}}, Wording.ANY_TEXT) == old | {"source": "b"}
    assert reworded("tool", {"system": "a"}, {"system": "b"}, Wording.ANY_TEXT) == {"system": "a"}


def test_a_reworded_call_is_nearest_to_its_own_record():
    critic, poet = turn(USER, system="You are a harsh critic."), turn(USER, system="You write poems.")
    issued = turn(USER, system="You are a fair critic.")
    assert similarity(critic, issued) > similarity(poet, issued)


def test_an_edit_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        edits.applied(b"{}", b'[{"op": "replace", "path": ["a", 0], "value": 1}]')
