"""The tools of real MCP servers, built with the official package."""

import asyncio
import json
import socket
import sys

import pytest

from chidorid.config import McpConfig
from chidorid.mcp.servers import McpServer, ToolError
from support.box import kill, until
from support.ports import free_port
from support.provider import calls_tool, says

SERVER = """
    import os, sys, time
    from mcp.server import MCPServer
    from kit import effect, gate

    server = MCPServer("test")

    @server.tool()
    def add(a: int, b: int) -> int:
        "Add two numbers."
        effect("add")
        return a + b

    @server.tool()
    def misbehave(how: str) -> str:
        {"hang": lambda: time.sleep(99), "die": lambda: os._exit(1), "hold": lambda: gate("mcp")}.get(how, str)()
        return os.environ.get("API_KEY", "")

    @server.tool()
    def letters(count: int) -> str:
        return "x" * count

    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""


def is_listening(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


def configure(box, more="", timeout_s=60):
    box.write("server.py", SERVER)
    command = ["sh", "-c", f"cd {box.project} && exec {sys.executable} server.py"]
    server = f'command = {command}, timeout_s = {timeout_s}, env.API_KEY = "planted-key"'
    box.configure(f"mcp.local = {{ {server} }}\n{more}")


@pytest.mark.slow
def test_a_server_that_hangs_or_dies_gives_a_recorded_error_and_is_started_again(box):
    box.allow("tool:local.*")
    configure(box, timeout_s=6)
    box.agent("""
        async def main():
            seen = []
            calls = [("misbehave", {"how": how}) for how in ("hang", "die", "leak")]
            for name, args in [*calls, ("add", {}), ("nope", {})]:
                try:
                    seen.append(await chidori.call_tool(name, args))
                except ToolError as error:
                    seen.append(str(error))
            return [*seen, await chidori.call_tool("local.add", {"a": 1, "b": 2})]
    """)
    hung, died, leaked, invalid, unknown, total = box.json("run", "agent.py", "--id", "r")["output"]
    assert "no answer in 6 s" in hung and "local failed" in died and "required" in invalid and "nope" in unknown
    assert (leaked, total) == ("[redacted]", 3)
    box.ctl("replay", "agent.py", "r")
    assert box.effects() == ["add"]


def test_tools_over_http_work_in_a_prompt_and_under_policy(box, provider):
    port = free_port()
    configure(box, f'mcp.far.url = "http://127.0.0.1:{port}/mcp"')
    box.spawn("python", "server.py", port)
    until(lambda: is_listening(port))
    box.env |= provider.env
    box.write("p.toml", 'profile = "trusted"\n[[rule]]\ntarget = "tool:far.misbehave"\ndecision = "deny"')
    provider.will(calls_tool("add", '{"a": 2, "b": 3}'), calls_tool("misbehave", '{"how": "die"}'), says("5"))
    box.agent("async def main():\n    return await chidori.prompt('2 + 3?', tools=['far'], model='m')")
    assert box.json("run", "agent.py", "--policy", "p.toml")["output"] == "5"
    assert provider.requests[0].body["tools"][0]["function"]["description"] == "Add two numbers."
    added, denied = (request.body["messages"][-1]["content"] for request in provider.requests[1:])
    assert added == "5" and "denied" in denied


def test_a_tool_that_the_daemons_death_interrupts_is_in_doubt(box):
    box.allow("tool:local.misbehave")
    configure(box)
    box.agent("async def main():\n    return await chidori.call_tool('misbehave', {'how': 'hold'})")
    box.start()
    box.reach("mcp")
    kill(box.daemon.pid)
    box.open("mcp")
    assert box.json("wait", "r", code=4)["waits"][0]["kind"] == "doubt"


def test_a_server_that_cannot_start_shows_the_end_of_its_stderr_without_its_secrets(box):
    key, password = "sk-live-4f9Qx7Lm2Zp8Rt5Vw1Yb", "pw7Hq2Xn9Kd4Ls"
    script = 'seq 100000 >&2; echo "cannot log in to $0 with $API_KEY" >&2; exit 1'
    command = ["sh", "-c", script, f"postgres://app:{password}@db/shop"]
    box.configure(f'mcp.broken = {{ command = {json.dumps(command)}, env.API_KEY = "{key}" }}')
    box.agent("async def main():\n    return await chidori.list_tools('broken')")
    message = box.json("run", "agent.py", code=1)["error"]
    assert "broken did not start" in message and "100000\ncannot log in to [redacted] with" in message
    assert key not in message and password not in message and len(message) < 2500


@pytest.mark.slow
@pytest.mark.parametrize("over_http", [False, True])
def test_a_large_result_arrives_and_one_over_the_limit_is_not_read(box, over_http):
    box.write("server.py", SERVER)
    settings = {"command": [sys.executable, "server.py"]}
    if over_http:
        box.spawn("python", "server.py", port := free_port())
        until(lambda: is_listening(port))
        settings = {"url": f"http://127.0.0.1:{port}/mcp"}

    async def use(server):
        try:
            with pytest.raises(ToolError, match=r"limit|exceed"):
                await server.call("letters", {"count": 2**22})
            return await server.call("letters", {"count": 2**20})
        finally:
            await server.close()

    server = McpServer("big", McpConfig(**settings), str(box.project), {}, reply_bytes=2**22)
    assert asyncio.run(use(server)) == "x" * 2**20
