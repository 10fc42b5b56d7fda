"""A coding agent: it edits a private copy of a repository until the tests pass.

chidorictl run agent.py --workspace PROJECT --model MODEL
"""

from chidori_client import InvalidCall, LimitExceeded, ToolCall, chidori, run

SYSTEM = "You fix failing tests in a git repository. Find the cause, make a small fix, and do not change the tests."
MAX_TURNS = 30
SHOWN_CHARACTERS = 20_000


async def shell(command: str) -> str:
    """Run a shell command at the top of the repository. There is no network."""
    result = await chidori.exec(command, timeout=120)
    return f"exit code {result.code}\n{(result.stdout + result.stderr)[-SHOWN_CHARACTERS:]}"


async def read_file(path: str) -> str:
    """Return the text of a file."""
    content = await chidori.workspace.read(path)
    return content if isinstance(content, str) else "this is not a text file"


async def edit_file(path: str, old: str, new: str) -> str:
    """Replace the text `old`, which must occur exactly once in the file, with `new`."""
    content = await chidori.workspace.read(path)
    if not isinstance(content, str) or content.count(old) != 1:
        return "nothing was changed: `old` must occur exactly once in a text file"
    await chidori.workspace.write(path, content.replace(old, new))
    return "done"


# These need no `@chidori.tool`. Their only effects are recorded calls, so they are simply replayed after a crash.
TOOLS = {tool.__name__: tool for tool in (shell, read_file, edit_file)}


async def use_tool(call: ToolCall) -> dict:
    """Run the tool that the model asks for. If the request is a mistake, the model is told so."""
    result = {"type": "tool_result", "id": call.id}
    try:
        return result | {"content": await TOOLS[call.name](**call.input)}
    except (KeyError, TypeError, OSError, InvalidCall, LimitExceeded) as error:  # `TimeoutError` is an `OSError`.
        return result | {"content": f"{type(error).__name__}: {error}", "is_error": True}


async def main(input: dict) -> str:
    test_command = input.get("test", "python -m pytest -q")
    messages, summary = [], "The tests pass already."
    is_done = True
    for _ in range(MAX_TURNS):
        if is_done:  # The tests decide whether the work is finished, not the model.
            tests = await chidori.exec(test_command)
            if tests.code == 0:
                return summary
            output = (tests.stdout + tests.stderr)[-SHOWN_CHARACTERS:]
            messages.append({"role": "user", "content": f"`{test_command}` fails:\n{output}"})
        reply = await chidori.respond(messages, system=SYSTEM, tools=list(TOOLS.values()))
        messages.append(reply.message)
        if reply.tool_calls:
            messages.append({"role": "user", "content": [await use_tool(call) for call in reply.tool_calls]})
        summary, is_done = reply.text, not reply.tool_calls
    raise RuntimeError(f"the model has not fixed the tests in {MAX_TURNS} turns")


run(main)
