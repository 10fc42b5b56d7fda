"""How a test's agent reports to its test. Each box copies this file into its project.

A sandboxed agent cannot write to its project, so it asks the test's process to write instead, through a socket there.
Each request is answered before the agent goes on, so a kill loses no report. The other end is `support/reports.py`.
"""

import json
import os
import socket
import time

SOCKET = ".kit.sock"


def effect(text):
    """Add a line to `box.effects()`, as a stand-in for something that must not happen twice."""
    _report(file="effects", text=f"{text}\n")


def gate(name):
    """Block until the test calls `box.open(name)`. The test can wait for the agent to get here with `box.reach`."""
    _report(file=f"at-{name}", text="")
    while not os.path.exists(f"open-{name}"):
        time.sleep(0.01)


def first_time(name):
    """Return True if no process of this project has asked with this name before."""
    is_first = not os.path.exists(name)
    _report(file=name, text="")
    return is_first


def host_pid():
    """Return this process's id as the test sees it. In a sandbox, `os.getpid()` is the same for every agent."""
    return _report()["pid"]


def _report(**request):
    with socket.socket(socket.AF_UNIX) as test:
        test.connect(SOCKET)
        test.sendall(json.dumps(request).encode() + b"\n")
        with test.makefile() as answers:
            return json.loads(answers.readline())
