"""Runs that look like real ones, for the tests of the run view. Each needs a box whose model is a `Provider`."""

import json
import secrets

from support.provider import calls_tool, completes, completion, fails, says

MODEL = "openai:house-model"

MONEY = '''\
"""Amounts of money, in cents."""


def split(total: int, parts: int) -> list[int]:
    """Split a bill evenly."""
    share = round(total / parts)
    return [share] * parts


def show(cents: int) -> str:
    return f"${cents / 100:.2f}"
'''
CHECK = """\
from money import split

shares = split(1000, 3)
if sum(shares) != 1000:
    raise SystemExit(f"1 failed: {shares} adds up to {sum(shares)}")
print("1 passed")
"""
CODER = '''
    @chidori.tool(idempotent=True)
    async def shell(command: str) -> str:
        """Run a command in the repository."""
        result = await chidori.exec(command)
        return result.stdout + result.stderr

    @chidori.tool(idempotent=True)
    async def edit(path: str, old: str, new: str) -> str:
        """Replace a text in a file."""
        text = await chidori.workspace.read(path)
        await chidori.workspace.write(path, text.replace(old, new))
        return f"edited {path}"

    @chidori.tool
    def open_pull_request(title: str) -> str:
        return "opened pull request 214"

    async def main(input):
        print("working on:", input["task"], flush=True)
        summary = await chidori.prompt(input["task"], system="You fix bugs. Run the tests first.", tools=[shell, edit])
        gate("fixed")
        variants = [
            {"label": style, "source": "title.py", "input": {"style": style, "summary": summary}}
            for style in ("terse", "detailed")
        ]
        titles = await chidori.branch(variants, concurrency=1)
        return await open_pull_request(titles[0].output)
'''
TITLE = """
    async def main(input):
        title = await chidori.prompt(f"Write a {input['style']} title for this change: {input['summary']}")
        await chidori.workspace.write("TITLE.txt", title + "\\n")
        return title
"""
FIX = {
    "path": "money.py",
    "old": "    share = round(total / parts)\n    return [share] * parts",
    "new": "    share, rest = divmod(total, parts)\n    return [share + (n < rest) for n in range(parts)]",
}
SUMMARY = """`split` rounded each share, so **a cent went missing**. It now hands out the remainder:

| Bill | Before | After |
|---|---|---|
| $10.00 by 3 | 333, 333, 333 | 334, 333, 333 |

The test passes."""

SUPPORT = '''
    @chidori.tool(idempotent=True)
    def find_order(number: str) -> dict:
        """Look an order up."""
        return {"id": 9007199254740993, "item": "Cast-iron kettle", "cents": 4900, "delivered": True}

    @chidori.tool
    def refund(number: str, cents: int) -> str:
        """Pay an amount back."""
        return "refunded"

    async def main(input):
        await chidori.log("ticket opened", data={"channel": "email"})
        system = "You are the support agent of a kitchen shop. Be brief."
        return await chidori.prompt(input["message"], system=system, tools=[find_order, refund])
'''
FAILING = """
    def parse(row):
        return int(row)

    async def main(input):
        rows = await chidori.step("download", lambda: ["12", "7", "n/a"])
        await chidori.prompt("Describe these rows: " + ", ".join(rows))
        return [await chidori.step("parse", parse, row) for row in rows]
"""


def _new_id(name):
    return f"{name}-{secrets.token_hex(2)}"


def _used(turn):
    return {"prompt_tokens": 1800 + 450 * turn, "completion_tokens": 60 + 35 * turn}


def _says_and_calls(text, name, arguments, turn):
    call = {"id": f"call-{turn}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return completes(completion({"content": text, "tool_calls": [call]}, "tool_calls", _used(turn)))


def coding(box, provider):
    """A coding agent fixes a bug, is killed, lets two branches compete, and opens a pull request once approved."""
    run_id = _new_id("fix-rounding")
    box.write("repository/money.py", MONEY)
    box.write("repository/check.py", CHECK)
    box.agent(CODER, "coder.py")
    box.agent(TITLE, "title.py")
    provider.will(
        _says_and_calls("I'll run the test first.", "shell", {"command": "python3 -B check.py"}, 1),
        _says_and_calls("A cent is lost. Let me read the code.", "shell", {"command": "cat money.py"}, 2),
        fails(529, "overloaded"),
        _says_and_calls("Rounding each share drops the remainder.", "edit", FIX, 3),
        _says_and_calls(None, "shell", {"command": "python3 -B check.py"}, 4),
        says(SUMMARY, usage=_used(5)),
        says("Keep every cent when splitting a bill", usage=_used(0)),
        says("Hand out the remainder in split(), so that the shares add up to the bill", usage=_used(2)),
    )
    policy = box.policy("tool:shell", "tool:edit", "exec")
    task = "task=Splitting a bill loses a cent. Find the bug and fix it."
    flags = ("--id", run_id, "--model", MODEL, "--workspace", "repository", "--policy", policy, "-i", task)
    box.ctl("run", "coder.py", "--detach", *flags)
    box.reach("fixed")
    box.kill_agent(run_id)
    box.open("fixed")
    (wait,) = box.json("wait", run_id, code=4)["waits"]
    box.ctl("approve", run_id, "--seq", wait["seq"])
    box.ctl("wait", run_id)
    return run_id


def support(box, provider):
    """A support agent looks an order up, and waits for a person to approve a refund. Return its id."""
    run_id = _new_id("ticket")
    box.agent(SUPPORT, "support.py")
    provider.will(
        calls_tool("find_order", '{"number": "A-1042"}', usage=_used(0)),
        _says_and_calls("I'm sorry about that. I'll refund it.", "refund", {"number": "A-1042", "cents": 4900}, 1),
    )
    message = "message=My kettle arrived cracked. It is order A-1042."
    flags = ("--id", run_id, "--model", MODEL, "--policy", box.policy("tool:find_order"), "-i", message)
    box.ctl("run", "support.py", *flags, "--label", "customer=7", code=4)
    return run_id


def finish_and_fork(box, provider, run_id):
    """Approve the refund of `support`, and fork the run at its last turn. Return the fork's id."""
    provider.will(
        says("I have refunded **$49.00**.", usage=_used(2)), says("Your $49.00 is on its way!", usage=_used(3))
    )
    box.ctl("approve", run_id, "--seq", 5)
    box.ctl("wait", run_id)
    box.ctl("fork", run_id, "--at", 6, "--id", fork_id := f"{run_id}-kinder")
    return fork_id


def failing(box, provider):
    """An agent whose fifth call raises."""
    run_id = _new_id("import-rows")
    box.agent(FAILING, "importer.py")
    provider.will(says("Two numbers and a gap.", usage=_used(0)))
    box.ctl("run", "importer.py", "--id", run_id, "--model", MODEL, code=1)
    return run_id
