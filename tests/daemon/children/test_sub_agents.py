"""A sub-agent runs once, inside its parent's call and within the limits that its parent sets."""

from support.box import kill, kill_tree


def test_a_sub_agent_inside_a_tool_is_counted_once_across_a_crash(box, provider):
    box.allow("tool:delegate")
    box.env |= provider.env
    box.agent(
        """
        async def main(input):
            await chidori.workspace.write("from-child", await chidori.prompt(input))
            await chidori.step("hold", gate, "child")
            return await chidori.input("Sure?")
    """,
        "child.py",
    )
    box.agent("""
        @chidori.tool(idempotent=True)
        async def delegate(task):
            return await chidori.call_agent("child.py", task)

        async def main():
            return [await delegate("look"), await chidori.workspace.read("from-child")]
    """)
    box.start("--model", "m")
    box.reach("child")
    agents = [box.agent_pid(), box.agent_pid("r-op2-agent")]
    kill(box.daemon.pid)
    for pid in agents:
        kill_tree(pid)
    box.open("child")
    assert "Sure?" in box.json("wait", "r", code=4)["reason"]
    box.ctl("answer", "r", "yes")
    run = box.json("wait", "r")
    assert (run["output"], run["token_usage"]["input_tokens"], len(provider.requests)) == (["yes", "ok"], 10, 1)
    assert [(each["seq"], each.get("parent_seq")) for each in box.lines("trace", "r")] == [
        (1, None),
        (2, 1),
        (3, 2),
        (4, 2),
        (5, 2),
        (6, 2),
        (7, None),
    ]
    box.ctl("export", "r", "--fixture", "runs")
    box.ctl("verify", "agent.py", "r", "--runs-dir", "runs")


def test_depth_is_limited_errors_come_up_and_a_child_cannot_widen_what_it_was_narrowed_to(box):
    box.allow("tool:abs", "tool:len")
    box.configure("limits.depth = 2")
    box.agent("""
        async def main(depth):
            if depth == 0:
                return await chidori.call_agent("agent.py", 1, model="echo", tools=["abs"], workspace="mine")
            if depth == 1:
                return await chidori.call_agent("agent.py", 2, tools=["abs", "len"])
            calls = [
                chidori.prompt("hi"), chidori.prompt("hi", model="other"),
                chidori.tool(lambda n: n, name="abs")(1), chidori.tool(lambda n: n, name="len")(1),
                chidori.workspace.write("mine/a", ""), chidori.workspace.write("mined", ""),
                chidori.call_agent("agent.py", 3),
            ]
            raise LookupError(*[type(each).__name__ for each in await asyncio.gather(*calls, return_exceptions=True)])
    """)
    run = box.json("run", "agent.py", "-i", "0", code=1)
    assert run["error_type"] == "LookupError"
    assert run["error"] == str(("str", "Denied", "int", "Denied", "NoneType", "Denied", "InvalidCall"))
