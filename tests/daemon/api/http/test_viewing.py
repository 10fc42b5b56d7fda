"""The routes behind the view of a run. tests/common has the rules of conversations, search and diffs."""

import json

import pytest

from chidori_client import chidori
from support import api, sample_runs
from support.api import body_of, refusal


@pytest.fixture
def get(shared_box):
    with api.client(shared_box) as client:

        def get(path, status=200, **query):
            response = client.get(f"/v1/runs/{path}", params=query)
            return body_of(response) if status == 200 else refusal(response)

        yield get


def test_a_run_with_files_a_crash_and_branches(shared_box, provider, get, tmp_path):
    run = sample_runs.coding(shared_box.with_project(tmp_path), provider)
    calls = get(f"{run}/calls")["calls"]
    first = get(f"{run}/calls", limit=3)
    assert first["calls"] + get(f"{run}/calls", page=first["next_page"])["calls"] == calls

    (write,) = [call for call in calls if "changed_files" in call and "child_id" not in call]
    code = get(f"{run}/calls/{write['seq']}")["code"]
    assert "workspace.write" in code["text"].split("\n")[code["line"] - code["first_line"]]
    (changed,) = get(f"{run}/changes", seq=write["seq"])["files"]
    assert changed["path"] == "money.py" and "+    share, rest = divmod(total, parts)\n" in changed["diff"]
    assert get(f"{run}/changes")["files"] == [changed]

    chats = get(f"{run}/conversations")["conversations"]
    assert [(chat["turns"], chat["child_label"]) for chat in chats] == [(5, ""), (1, "terse"), (1, "detailed")]
    assert sum(chat["cost_usd"] for chat in chats) == pytest.approx(get(f"{run}/overview")["cost_usd"])
    (last,) = get(f"{run}/conversations/1", page=4)["turns"]
    assert last["said"][0]["parts"][0]["text"] == "1 passed\n"
    turn, whole = (get(f"{run}/calls/{last['call']['seq']}", whole=whole) for whole in (False, True))
    assert turn["turn"] == last and "messages" not in json.loads(turn["args"])
    assert len(json.loads(whole["args"])["messages"]) == 9
    assert [(each["seq"], each["field"]) for each in get(f"{run}/search", text="you FIX")["matches"]] == [
        (1, "system prompt")
    ]

    assert [(crash["run_id"], crash["epoch"]) for crash in get(f"{run}/crashes")["crashes"]] == [(run, 2)]
    assert "working on: Splitting" in get(f"{run}/output")["text"]
    own, branch, _ = get(f"{run}/source")["chains"]
    assert [each["path"] for each in get(f"{run}/source/{branch['versions'][0]['commit']}")["files"]] == ["title.py"]
    assert own["versions"][0]["event"] == "run_start"

    terse, detailed = (child["attempts"][0] for child in get(f"{run}/children")["children"])
    assert json.loads(detailed["input"])["style"] == "detailed"
    compared = get(f"{terse['run_id']}/compare/{detailed['run_id']}")
    assert [pair["relation"] for pair in compared["pairs"]] == ["args_differ"] * 2
    assert "[-terse-]{+detailed+}" in compared["parting"]["diff"] and "-Keep every cent" in compared["output_diff"]
    (title,) = get(f"{terse['run_id']}/compare/{detailed['run_id']}/files")["files"]
    assert (title["path"], title["added_lines"], title["removed_lines"]) == ("TITLE.txt", 1, 1)


def test_a_conversation_grows_with_its_run_and_the_costs_of_a_fork_add_up(shared_box, provider, get, tmp_path):
    box = shared_box.with_project(tmp_path)
    run = sample_runs.support(box, provider)
    assert get(f"{run}/conversations")["conversations"][0]["turns"] == 2
    fork = sample_runs.finish_and_fork(box, provider, run)
    assert get(f"{run}/conversations")["conversations"][0]["turns"] == 3
    assert "9007199254740993" in get(f"{run}/calls/3")["result"]

    calls, spent = get(f"{fork}/calls")["calls"], get(f"{fork}/overview")["cost_usd"]
    assert [call["seq"] for call in calls if not call.get("inherited")] == [6] and calls[-1]["cost_usd"] == spent
    (chat,) = get(f"{fork}/conversations")["conversations"]
    assert chat["cost_usd"] - chat["inherited_cost_usd"] == pytest.approx(spent)
    compared = get(f"{run}/compare/{fork}")
    assert [pair["relation"] for pair in compared["pairs"]] == ["same"] * 4 + ["result_differs"]
    assert (compared["same_calls"], compared["parting"]["left"]) == (4, 6)


def test_a_failed_run_names_its_call_and_what_is_missing_is_refused(attached, get):
    async def main(input):
        await chidori.step("fine", lambda: 1)
        await chidori.step("doomed", lambda: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        attached.run(main)
    run = attached.id
    assert get(f"{run}/overview")["failed_seq"] == 2
    assert "ZeroDivisionError" in get(f"{run}/calls/2")["error"]["traceback"]
    assert get(f"{run}/children")["children"] == []
    for path in ("calls/0", "calls/3", "conversations/1", "source/abcd", "compare/no-such-run"):
        assert get(f"{run}/{path}", 404) == (404, "not_found")
    assert get(f"{run}/search", 400, text="") == (400, "invalid")


def test_each_call_shows_the_version_of_the_source_that_made_it(shared_box, provider, get, tmp_path):
    box = shared_box.with_project(tmp_path)
    run = sample_runs.failing(box, provider)
    box.edit("importer.py", "int(row)", "row")
    box.ctl("resume", run, "--retry-failed", "--allow-source-change")
    (chain,) = get(f"{run}/source")["chains"]
    old, new = (version["commit"] for version in chain["versions"])
    assert [get(f"{run}/calls/{seq}")["code"]["commit"] for seq in (4, 5)] == [old, new]
    assert "-    return int(row)\n+    return row\n" in get(f"{run}/source/{new}")["files"][0]["diff"]
    assert "invalid literal" in get(f"{run}/calls/5")["attempts"][0]["error"]


def test_conversations_reach_back_before_a_continuation(attached, get):
    seen = []

    async def main(input):
        await chidori.prompt(f"round {input}", model="echo")
        seen.append([chat["title"] for chat in get(f"{attached.id}/conversations")["conversations"]])
        if input < 2:
            await chidori.continue_with(input + 1)

    attached.run(main, 0)
    assert seen[-1] == ["round 0", "round 1", "round 2"]
