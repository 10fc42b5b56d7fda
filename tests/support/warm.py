"""Runs `chidorictl` cheaply, by forking a process that has imported it already. Imports are most of a command's cost.

Each command is still the real code in a process of its own. The commands share only what was read during the imports.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress


class WarmCommands:
    """Owns the process that has imported `chidorictl`, and asks it to fork once for each command."""

    def __init__(self):
        self._requests, theirs = socket.socketpair()
        with theirs:
            argv = [sys.executable, "-P", __file__]
            self._server = subprocess.Popen(argv, stdin=theirs, stdout=subprocess.DEVNULL, env={})

    def run(self, args, cwd, env, timeout):
        ours, theirs = socket.socketpair()
        with ours, tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            with theirs:
                socket.send_fds(self._requests, [b"."], [theirs.fileno(), out.fileno(), err.fileno()])
            ours.settimeout(timeout)
            ours.sendall(json.dumps([args, str(cwd), env]).encode() + b"\n")
            with ours.makefile() as said:
                pid = int(said.readline())
                try:
                    code = int(said.read() or -1)
                except BaseException:
                    os.kill(pid, signal.SIGKILL)
                    raise
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess(args, code, out.read(), err.read())

    def close(self):
        self._requests.close()
        self._server.wait()


def _serve():
    from pydantic import TypeAdapter

    from chidorictl.main import main

    TypeAdapter(int)  # Load now what typer would load for the first option of every command.
    requests = socket.socket(fileno=0)
    while fds := socket.recv_fds(requests, 1, 3)[1]:
        if not os.fork():
            _be_command(main, *fds)
        for fd in fds:
            os.close(fd)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass


def _be_command(main, control, out, err):
    for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (out, 1), (err, 2)):
        os.dup2(source, target)
        os.close(source)
    with open(control, closefd=False) as request:
        sys.argv[1:], cwd, env = json.loads(request.readline())
    os.write(control, b"%d\n" % os.getpid())
    os.chdir(cwd)
    os.environ.update(env)
    code = 1
    try:
        main()
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os.write(control, b"%d" % code)
        os._exit(code)


if __name__ == "__main__":
    _serve()
