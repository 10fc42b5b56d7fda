"""Records two real terminals as an animated SVG. In one Claude Code works, and in the other it is killed.

The keys are typed by this script, and the model is the scripted one. The programs printed all the rest.
"""

import fcntl
import os
import pty
import select
import shlex
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Callable
from contextlib import closing
from html import escape
from itertools import groupby
from pathlib import Path

import psutil
import pyte

from real_agents import task
from real_agents.catalog import AGENTS
from real_agents.offline import go_offline
from real_agents.user import User
from support.box import BIN, Box

COLUMNS, CHARACTER_PX, LINE_PX, MARGIN_PX = 110, 7.8, 17, 12
FRAME_S, LAST_FRAME_S = 0.08, 6
COLORS = {"default": "#d8dee9", "green": "#a3be8c", "red": "#f07178"}


class Terminal:
    """A shell on a pseudo-terminal, and the screen that its output draws."""

    def __init__(self, box: Box, rows: int) -> None:
        self.screen = pyte.Screen(COLUMNS, rows)
        self._stream = pyte.ByteStream(self.screen)
        pid, self.descriptor = pty.fork()
        if not pid:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", rows, COLUMNS, 0, 0))
            os.chdir(box.project)
            env = box.env | {"TERM": "xterm", "PS1": "$ ", "LANG": "C.UTF-8", "PATH": f"{box.env['PATH']}:{BIN}"}
            os.execve("/bin/bash", ["bash", "--norc"], env)

    def read(self) -> None:
        while select.select([self.descriptor], [], [], 0)[0]:
            self._stream.feed(os.read(self.descriptor, 2**16))

    def is_at_prompt(self) -> bool:
        return self.screen.display[self.screen.cursor.y].rstrip() == "$"

    def lines(self) -> list[str]:
        """Return each row as the content of an SVG text element."""
        rows = ([self.screen.buffer[y][x] for x in range(COLUMNS)] for y in range(self.screen.lines))
        return ["".join(_span(color, cells) for color, cells in groupby(row, lambda cell: cell.fg)) for row in rows]


def _span(color: str, cells) -> str:
    text = escape("".join(cell.data for cell in cells), quote=False)
    return text if color == "default" or color not in COLORS else f'<tspan fill="{COLORS[color]}">{text}</tspan>'


class Film:
    """The lines of the terminals, one above the other, at each moment."""

    def __init__(self, *terminals: Terminal) -> None:
        self._terminals = terminals
        self._frames: list[tuple[float, list[str]]] = []
        self._started = time.monotonic()

    def until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 120
        while True:
            time.sleep(FRAME_S)
            lines = []
            for terminal in self._terminals:
                terminal.read()
                lines += [*(line.rstrip() for line in terminal.lines()), ""]
            self._frames.append((time.monotonic() - self._started, lines[:-1]))
            if condition():
                return
            assert time.monotonic() < deadline, "\n".join(lines)

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)

    def type(self, terminal: Terminal, line: str) -> None:
        for start in range(0, len(line), 5):
            os.write(terminal.descriptor, line[start : start + 5].encode())
            self.until(lambda: True)
        self.pause(0.5)
        os.write(terminal.descriptor, b"\n")
        self.pause(0.2)

    def svg(self) -> str:
        """Each line is shown for as long as it stood. A viewer that does not animate shows the last frame."""
        end_s, rows = self._frames[-1][0] + LAST_FRAME_S, len(self._frames[0][1])
        width, height = COLUMNS * CHARACTER_PX + 2 * MARGIN_PX, rows * LINE_PX + 2 * MARGIN_PX
        between = MARGIN_PX + (self._terminals[0].screen.lines + 0.5) * LINE_PX
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width:g} {height}" xml:space="preserve" '
            f'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="13" fill="{COLORS["default"]}">',
            "<style>text { white-space: pre }</style>",
            f'<rect width="{width:g}" height="{height}" rx="8" fill="#20242c"/>',
            f'<path d="M0 {between:g}H{width:g}" stroke="#5c667a"/>',
        ]
        for row in range(rows):
            stood = [
                (next(frames)[0], line) for line, frames in groupby(self._frames, lambda frame, row=row: frame[1][row])
            ]
            for (from_s, line), (to_s, _) in zip(stood, [*stood[1:], (end_s, "")], strict=True):
                if line:
                    parts.append(
                        f'<text x="{MARGIN_PX}" y="{MARGIN_PX + 13 + row * LINE_PX}" opacity="{int(to_s == end_s)}">'
                        f'{line}<animate attributeName="opacity" values="0;1;0" calcMode="discrete" dur="{end_s:.1f}s" '
                        f'keyTimes="0;{from_s / end_s:.4f};{to_s / end_s:.4f}" repeatCount="indefinite"/></text>'
                    )
        return "\n".join([*parts, "</svg>\n"])


def record(user: User) -> Film:
    box = user.box
    user.model.before_reply = lambda turn: time.sleep(0.7)
    box.ctl("daemon", "start")
    first, second = Terminal(box, rows=21), Terminal(box, rows=5)
    film, hold = Film(first, second), user.hold(4)
    film.until(lambda: first.is_at_prompt() and second.is_at_prompt())
    film.type(first, f"chidorictl exec --id fix -- {shlex.join(user.agent.command('Fix the failing test'))}")
    film.until(lambda: user.is_in_command(4))
    processes = psutil.Process(box.agent_pid("fix")).children(recursive=True)
    claude = next(each for each in processes if each.name().startswith("claude"))
    film.type(second, f"kill -9 {claude.pid}  # Claude Code, in the middle of a command")
    hold.unlink()
    film.until(first.is_at_prompt)
    film.pause(1.5)
    film.type(second, "chidorictl files fix NOTES.md  # the line is there once")
    film.until(second.is_at_prompt)
    assert [each.turn for each in user.model.asked] == list(range(1, len(task.TURNS) + 2))
    assert task.FIX in box.ctl("files", "fix", "calc.py").stdout
    return film


if __name__ == "__main__":
    go_offline()
    # Only this script sees the mount. It keeps the machine's own paths off the screen.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/srv"], check=True)
    with closing(User(Box(Path("/srv")), AGENTS["claude-code"])) as user:
        Path(sys.argv[1]).write_text(record(user).svg())
