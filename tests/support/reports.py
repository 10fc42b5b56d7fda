"""The test's end of `kit.py`: it writes what agents report into files in their project."""

import json
import os
import socket
import struct
import threading
from contextlib import suppress

from support import kit

_CREDENTIALS = struct.Struct("3i")  # pid, uid, gid


class ReportListener:
    """Listens on a socket in one project folder until it is closed."""

    def __init__(self, project):
        # The folder is reached by its descriptor, because a socket's path must be short and a test may move the folder.
        self._descriptor = os.open(project, os.O_RDONLY)
        self._folder = f"/proc/self/fd/{self._descriptor}"
        self._listener = socket.create_server(f"{self._folder}/{kit.SOCKET}", family=socket.AF_UNIX)
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        with suppress(FileNotFoundError):
            os.unlink(f"{self._folder}/{kit.SOCKET}")
        os.close(self._descriptor)

    def _accept(self):
        with suppress(OSError):  # The listener was closed.
            while True:
                agent, _ = self._listener.accept()
                # Each has a thread, so that an agent that a test has frozen holds up no other.
                threading.Thread(target=self._answer, args=(agent,), daemon=True).start()

    def _answer(self, agent):
        with agent, agent.makefile() as lines, suppress(ConnectionError):  # A test may kill the agent at any moment.
            line = lines.readline()
            if not line.endswith("\n"):
                return
            if request := json.loads(line):
                with open(f"{self._folder}/{request['file']}", "a") as file:
                    file.write(request["text"])
            pid, _, _ = _CREDENTIALS.unpack(agent.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
            agent.sendall(json.dumps({"pid": pid}).encode() + b"\n")
