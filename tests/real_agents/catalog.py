"""The agents under test: how a user starts each, and how a model asks each to take a turn."""

import json
from collections.abc import Sequence
from pathlib import Path

from real_agents.task import ANSWER, BUG, FIX, NOTE, Turn
from real_agents.wire import Reply

INSTALLED = Path(__file__).parents[2] / ".tools/agents"
PROGRAMS = Path(__file__).with_name("programs")


def shell_line(turn: Turn, number: int) -> str:
    return f"{turn.command} && checkpoint {number}"


class Agent:
    name: str
    tool: str  # The name of the tool that runs its commands, if it has one.
    program = ""  # A library needs a program, which the project has as agent.py.

    @property
    def bin(self) -> Path:
        return INSTALLED / self.name / "bin"

    @property
    def files(self) -> dict[str, str]:
        return {"agent.py": (PROGRAMS / self.program).read_text()} if self.program else {}

    def history(self, body: dict) -> list:
        """Return the part of a request that every later request must start with."""
        return body.get("messages") or body["input"]

    def command(self, prompt: str) -> list[str]:
        raise NotImplementedError

    def with_other_task(self, prompt: str) -> list[str]:
        return self.command(prompt)

    def change_prompt(self, checkout: Path, instruction: str) -> list[str]:
        """Give the agent another standing instruction. Return the arguments that this needs, if any."""
        program = checkout / "agent.py"
        program.write_text(program.read_text().replace("sys.argv[1]", f"{instruction!r} + sys.argv[1]"))
        return []

    def stdin(self, prompt: str, turns: Sequence[Turn]) -> str:
        return ""

    def act(self, turn: Turn, number: int, project: Path) -> Reply:
        raise NotImplementedError

    def finish(self) -> Reply:
        return Reply(ANSWER)

    def aside(self, body: dict) -> Reply | None:
        """Return the reply to a request that is not a turn of the task."""
        return None


class ClaudeCode(Agent):
    name, tool = "claude-code", "Bash"

    def command(self, prompt):
        return ["claude", "-p", prompt, "--allowedTools", "Bash,Edit"]

    def change_prompt(self, checkout, instruction):
        (checkout / "CLAUDE.md").write_text(instruction)
        return []

    def act(self, turn, number, project):
        file, calls = {"file_path": str(project / "calc.py")}, []
        if turn.reads:
            calls.append(("Read", file))
        if turn.edits:
            calls.append(("Edit", file | {"old_string": BUG, "new_string": FIX}))
        return Reply(turn.says, [*calls, ("Bash", {"command": shell_line(turn, number)})])


class Codex(Agent):
    name, tool = "codex", "exec"

    def command(self, prompt):
        return ["codex", "exec", "--sandbox", "workspace-write", prompt]

    def change_prompt(self, checkout, instruction):
        (checkout / "AGENTS.md").write_text(instruction)
        return []

    def act(self, turn, number, project):
        code = f"text(await tools.exec_command({json.dumps({'cmd': shell_line(turn, number)})}));"
        if turn.edits:
            patch = f"*** Begin Patch\n*** Update File: calc.py\n@@\n-    {BUG}\n+    {FIX}\n*** End Patch\n"
            code = f"text(await tools.apply_patch({json.dumps(patch)}));\n{code}"
        return Reply(turn.says, [("exec", code)])


class MiniSweAgent(Agent):
    name, tool = "mini-swe-agent", "bash"

    def command(self, prompt):
        return ["mini", "--model", "openai/gpt-4.1", "--yolo", "--exit-immediately", "--task", prompt]

    def change_prompt(self, checkout, instruction):
        return ["--config", "mini.yaml", "--config", f"agent.system_template={instruction}"]

    def act(self, turn, number, project):
        edit = f"sed -i 's/{BUG}/{FIX}/' calc.py && " if turn.edits else ""
        return Reply(turn.says, [("bash", {"command": edit + shell_line(turn, number)})])

    def finish(self):
        return Reply(ANSWER, [("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})])


class Aider(Agent):
    """Aider is a chat, and runs only the commands that its user gives. So the conversation is piped in."""

    name, tool = "aider", ""

    def command(self, prompt):
        return ["aider", "--model", "gpt-4.1", "--yes-always", "calc.py", "NOTES.md"]

    def with_other_task(self, prompt):
        return [*self.command(prompt), "--message", prompt]

    def change_prompt(self, checkout, instruction):
        (checkout / "CONVENTIONS.md").write_text(instruction)
        return ["--read", "CONVENTIONS.md"]

    def stdin(self, prompt, turns):
        lines = [prompt]
        for number, turn in enumerate(turns, 1):
            # Aider appends the note itself.
            lines += [f"/run checkpoint {number}" if NOTE in turn.command else f"/run {shell_line(turn, number)}"]
            lines += ["Go on."]
        return "\n".join([*lines, ""])

    def act(self, turn, number, project):
        if turn.edits:
            return Reply(f"{turn.says}\n\n{self._edit('calc.py', f'    {BUG}', f'    {FIX}')}")
        if NOTE in turn.command:
            return Reply(f"{turn.says}\n\n{self._edit('NOTES.md', '', NOTE)}")
        return Reply(turn.says)

    def history(self, body):
        # It puts the files' present contents after the earlier messages, and a reminder after the last one.
        return [each for each in body["messages"] if each["content"].startswith(("I ran this", "I committed"))]

    def aside(self, body):
        if "commit message" in body["messages"][0]["content"]:
            return Reply("fix: correct add()" if FIX in json.dumps(body) else "docs: add a note")
        return None

    @staticmethod
    def _edit(file, old, new):
        return "\n".join(filter(None, [file, "```", "<<<<<<< SEARCH", old, "=======", new, ">>>>>>> REPLACE", "```"]))


class Smolagents(Agent):
    name, tool = "smolagents", ""
    program = "with_smolagents.py"

    def command(self, prompt):
        return ["python", "agent.py", prompt]

    def act(self, turn, number, project):
        code = ["import pathlib, subprocess"]
        if turn.edits:
            code += ["file = pathlib.Path('calc.py')", f"file.write_text(file.read_text().replace({BUG!r}, {FIX!r}))"]
        code += [f"print(subprocess.getoutput({shell_line(turn, number)!r}))"]
        return Reply("\n".join([f"Thought: {turn.says}", "<code>", *code, "</code>"]))

    def finish(self):
        return Reply(f"Thought: I am done.\n<code>\nfinal_answer({ANSWER!r})\n</code>")


class Deepagents(Agent):
    name, tool = "deepagents", "execute"
    program = "with_deepagents.py"

    def command(self, prompt):
        return ["python", "agent.py", prompt]

    def act(self, turn, number, project):
        file, calls = {"file_path": "/calc.py"}, []
        if turn.reads:
            calls.append(("read_file", file))
        if turn.edits:
            calls.append(("edit_file", file | {"old_string": BUG, "new_string": FIX}))
        return Reply(turn.says, [*calls, ("execute", {"command": shell_line(turn, number)})])


AGENTS = {each.name: each for each in (ClaudeCode(), Codex(), MiniSweAgent(), Aider(), Smolagents(), Deepagents())}
