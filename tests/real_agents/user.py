"""A user who has one agent installed, a project, a daemon with default settings, and a scripted model."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from real_agents import task
from real_agents.catalog import Agent
from real_agents.model import ScriptedModel
from support.box import Box


class User:
    def __init__(self, box: Box, agent: Agent, turns: Sequence[task.Turn] = task.TURNS) -> None:
        assert agent.bin.is_dir(), f"{agent.name} is not installed; run scripts/install-agents"
        self.box, self.agent, self._turns = box, agent, turns
        self.root = box.project.parent
        box.project = task.make_project(self.root / "calculator", agent.files)
        self.tools = task.make_tools(self.root / "tools")
        self.model = ScriptedModel(agent, box.project, turns)
        folders = [agent.bin, self.tools, *(Path(shutil.which(name) or "").parent for name in ("node", "bwrap"))]
        box.env |= self.model.env | {"PATH": os.pathsep.join([*map(str, folders), "/usr/bin", "/bin"])}

    def start(self, *flags: str) -> subprocess.Popen:
        """Type `chidorictl exec FLAGS -- COMMAND`."""
        with self.piped_input().open() as stdin:
            return self.box.spawn("chidorictl", "exec", *flags, "--", *self.agent.command(task.PROMPT), stdin=stdin)

    def piped_input(self) -> Path:
        path = self.root / "piped.txt"
        path.write_text(self.agent.stdin(task.PROMPT, self._turns))
        return path

    def hold(self, turn: int) -> Path:
        """Keep the command of this turn from ending, until the returned file is removed."""
        (self.tools / f"hold-{turn}").touch()
        return self.tools / f"hold-{turn}"

    def is_in_command(self, turn: int) -> bool:
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cmdline()[-2:] == [str(self.tools / "checkpoint"), str(turn)]:
                    return True
        return False

    def close(self) -> None:
        self.model.close()
        self.box.close()
