"""Starts `chidorictl` and the daemon cheaply, by forking processes that have imported them already.

Imports are most of what either program costs to start. Each start is still the real code in a process of its own, and
shares with the others only what was read during the imports. This file is also the program of those warm processes.
"""

import gc
import json
import os
import runpy
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from importlib import import_module

_DAEMON_ARGV = [sys.executable, "-P", "-m", "chidorid"]
# The daemon imports these libraries when it first needs them.
_DAEMON_LIBRARIES = ("aiohttp.web", "cryptography.x509", "genai_prices", "httpx2", "uvloop")
# An interpreter reads these variables as it starts, so a daemon that is given one of them is started afresh.
_READ_AT_START = ("PYTHON", "LD_", "LANG", "LC_ALL", "MALLOC_", "SSL_")


class WarmCommands:
    """Owns two warm processes: one forks for each command, and the other for each daemon that a command starts."""

    def __init__(self):
        self._daemons, self._daemon_server = _start_server("chidorid")
        self._commands, self._command_server = _start_server("chidorictl", self._daemons.fileno())

    def run(self, args, cwd, env, timeout):
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            command = _Fork(self._commands, args, cwd, env, subprocess.DEVNULL, out, err)
            try:
                command.wait(timeout)
            except BaseException:
                command.kill()
                raise
            out.seek(0)
            err.seek(0)
            return subprocess.CompletedProcess(args, command.returncode, out.read(), err.read())

    def close(self):
        for requests, server in ((self._commands, self._command_server), (self._daemons, self._daemon_server)):
            requests.shutdown(socket.SHUT_RDWR)
            requests.close()
            server.wait()


class WarmDaemons:
    """Owns one warm process, which `prefix` may put into a namespace, and forks it for each daemon."""

    def __init__(self, prefix, *modules):
        """`modules` are imported beforehand too."""
        self._requests, self._server = _start_server("chidorid", prefix=prefix, modules=modules)

    def start(self, cwd, env, log):
        return _Fork(self._requests, [], cwd, env, subprocess.DEVNULL, log, log)

    def close(self):
        self._requests.close()
        self._server.wait()


class WarmScripts(WarmDaemons):
    """The same for Python files. Each gets a session of its own."""

    def __init__(self, prefix, *modules):
        self._requests, self._server = _start_server("scripts", prefix=prefix, modules=modules)

    def start(self, cwd, env, log, script):
        return _Fork(self._requests, [script], cwd, env, subprocess.DEVNULL, log, log)


def _start_server(program, *fds, prefix=(), modules=()):
    ours, theirs = socket.socketpair()
    with theirs:
        argv = [*prefix, sys.executable, "-P", __file__, program, *map(str, fds), *modules]
        env = {"GRPC_ENABLE_FORK_SUPPORT": "0"}  # gRPC reads this on import, so a child would set it too late.
        return ours, subprocess.Popen(argv, stdin=theirs, stdout=subprocess.DEVNULL, env=env, pass_fds=fds)


class _Fork:
    """A child of a warm process, with as much of `subprocess.Popen` as its callers use."""

    def __init__(self, requests, args, cwd, env, stdin, stdout, stderr):
        self.returncode, self.stdin, self._waiting = None, None, threading.Lock()
        if stdin == subprocess.PIPE:
            source, sink = os.pipe()
            self.stdin = os.fdopen(sink, "wb")
        else:
            source = os.open(os.devnull, os.O_RDONLY)
        self._control, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(requests, [b"."], [theirs.fileno(), source, stdout.fileno(), stderr.fileno()])
        os.close(source)
        self._control.sendall(json.dumps([args, str(cwd), env]).encode() + b"\n")
        self._said = self._control.makefile()
        self.pid = int(self._said.readline())

    def wait(self, timeout=None):
        with self._waiting:
            if self.returncode is None:
                self._control.settimeout(timeout)
                with self._control, self._said:
                    self.returncode = int(self._said.readline())
        return self.returncode

    def poll(self):
        if self.returncode is None and not os.path.exists(f"/proc/{self.pid}"):
            self.wait()
        return self.returncode

    def kill(self):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)


def _serve():
    """Fork for each request, and report each child's exit code. This returns only in a child, with its arguments."""
    gc.freeze()  # Otherwise a child's collector would copy every page that it looks at.
    requests, events = socket.socket(fileno=0), selectors.DefaultSelector()
    events.register(requests, selectors.EVENT_READ)
    while True:
        for key, _ in events.select():
            if key.fileobj is not requests:
                events.unregister(key.fd)
                _report_exit(key.fd, *key.data)
            elif not (fds := socket.recv_fds(requests, 1, 4)[1]):
                sys.exit()
            elif pid := os.fork():
                events.register(os.pidfd_open(pid), selectors.EVENT_READ, (pid, fds[0]))
                _say(fds[0], pid)
                for fd in fds[1:]:
                    os.close(fd)
            else:
                for sibling in events.get_map().values():
                    if sibling.data:
                        os.close(sibling.fd)
                        os.close(sibling.data[1])
                events.close()
                requests.close()
                return _take_request(*fds)


def _say(control, number):
    with suppress(OSError):  # The command that started a daemon has usually ended before it.
        os.write(control, b"%d\n" % number)


def _report_exit(pidfd, pid, control):
    _say(control, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os.close(control)
    os.close(pidfd)


def _take_request(control, *streams):
    for target, source in enumerate(streams):
        os.dup2(source, target)
        os.close(source)
    with open(control) as request:
        args, cwd, env = json.loads(request.readline())
    os.chdir(cwd)
    os.environ.update(env)
    time.tzset()
    return args


def _be_commands(daemons):
    from pydantic import TypeAdapter

    from chidorictl.main import main

    import_module("chidorictl.dispatch").load()  # A command imports its module only when it runs.
    TypeAdapter(int)  # Load now what typer would load for the first option of every command.
    daemons.set_inheritable(False)

    class Popen(subprocess.Popen):
        def __new__(cls, argv, *others, **options):
            is_daemon = argv[: len(_DAEMON_ARGV)] == _DAEMON_ARGV and options.get("start_new_session")
            if not is_daemon or any(name.startswith(_READ_AT_START) for name in options["env"]):
                return super().__new__(cls)
            wanted = (options[name] for name in ("cwd", "env", "stdin", "stdout", "stderr"))
            return _Fork(daemons, argv[len(_DAEMON_ARGV) :], *wanted)

    subprocess.Popen = Popen
    sys.argv[1:] = _serve()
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
        os._exit(code)


def _be_daemons():
    for module in ("chidorid.main", "chidorid.server.daemon", *_DAEMON_LIBRARIES, *sys.argv[2:]):
        import_module(module)
    sys.argv[1:] = _serve()
    sys.orig_argv = _DAEMON_ARGV + sys.argv[1:]  # A daemon restarts by executing this.
    os.setsid()
    sys.modules["chidorid.main"].main()


def _be_scripts():
    for module in sys.argv[2:]:
        import_module(module)
    sys.argv[:] = _serve()
    sys.path.insert(0, os.getcwd())
    os.setsid()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1] == "chidorid":
        _be_daemons()
    elif sys.argv[1] == "scripts":
        _be_scripts()
    else:
        _be_commands(socket.socket(fileno=int(sys.argv[2])))
