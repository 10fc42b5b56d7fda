"""A command that runs on a pseudo-terminal, so that a test can read its screen and type."""

import os
import pty
import select

from support.box import until


class Terminal:
    def __init__(self, box, *argv):
        self._ours, theirs = pty.openpty()
        self.process = box.spawn(*argv, stdin=theirs, stderr=theirs, env={"TERM": "xterm", "COLUMNS": "100"})
        self.screen = ""

    def expect(self, text):
        def shown():
            while select.select([self._ours], [], [], 0)[0]:
                self.screen += os.read(self._ours, 65536).decode(errors="replace")
            return text in self.screen

        until(shown)
        self.screen = self.screen.partition(text)[2]

    def type(self, keys):
        os.write(self._ours, keys.encode())
