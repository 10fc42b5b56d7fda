"""The versions of a run's source, and the line behind each call."""

AGENT = """
    import words

    async def main():
        await chidori.step("first", str, words.FIRST)
        await chidori.input("Go?")
        await chidori.branch([{"label": "only", "source": "s.py"}])
        return await chidori.step("last", str, "v1")
"""


def paused_run(box, run_id="r"):
    box.write("chidori.toml", 'include = ["prompts/**", ".env"]')
    box.write("prompts/system.md", "Be brief.\n")
    box.write(".env", "KEY=hunter2")
    box.write("words.py", "FIRST = 'a'\n")
    box.agent("async def main():\n    return await chidori.uuid()", "s.py")
    box.agent(AGENT)
    return box.json("run", "agent.py", "--id", run_id, code=4)["source_commit"]


def test_a_commit_has_imports_and_globs_but_no_env_file_and_its_id_is_deterministic(box):
    commit = paused_run(box)
    assert paused_run(box, "again") == commit
    files = box.json("history", "r", "--show", commit[:4])["files"]
    assert sorted(files) == ["agent.py", "kit.py", "prompts/system.md", "words.py"]
    box.ctl("resume", "r", code=4)
    assert box.json("history", "r")["event"] == "run_start"  # and no other
    assert "at least 4" in box.error("history", "r", "--show", commit[:3])


def test_changed_source_is_committed_once_it_has_replayed_and_every_call_traces_to_its_line(box):
    first = paused_run(box)
    box.edit("words.py", "'a'", "'b'")
    assert "words.py" in box.error("resume", "r")
    box.ctl("resume", "r", "--allow-source-change", code=3)
    assert len(box.lines("history", "r")) == 1

    box.edit("words.py", "'b'", "'a'")
    box.edit("agent.py", "v1", "v2")
    box.ctl("resume", "r", "--allow-source-change", code=4)
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == "v2"

    start, change, fork = box.lines("history", "r")
    assert (start["id"], start["records"]) == (first, 2)
    assert (change["event"], change["parents"], change["records_before"]) == ("resume_source_change", [first], 2)
    assert (fork["event"], fork["parents"], fork["label"], fork["fork_seq"]) == (
        "branch_fork",
        [change["id"]],
        "only",
        3,
    )
    assert f"from {change['id'][:10]} at seq 3" in box.ctl("history", "r").stdout
    assert [each["id"] for each in box.lines("history", "r", "--path", "s.py")] == [fork["id"]]

    diff = box.ctl("history", "r", "--diff", change["id"][:6]).stdout
    assert diff == box.ctl("history", "r", "--diff", f"{first}..{change['id']}").stdout
    assert (
        '-    return await chidori.step("last", str, "v1")\n+    return await chidori.step("last", str, "v2")' in diff
    )

    blamed = [box.json("history", "r", "--blame", seq) for seq in (1, 10_001, 20_001)]
    assert [(each["commit"], each["path"], each["line"]) for each in blamed] == [
        (first, "agent.py", 8),
        (fork["id"], "s.py", 5),
        (change["id"], "agent.py", 11),
    ]
    assert '"v2"' in blamed[2]["code"]
