"""`run(main)`, the last line of an agent's file.

The daemon's Python runner recognizes `run` by the name of this module, so the function must stay here.
"""

import argparse
import asyncio
import os
import sys
import threading
from collections.abc import Coroutine
from contextvars import copy_context
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, TypeVar

from chidori_client import errors
from chidori_client._codec import values
from chidori_client._codec.sites import Sites
from chidori_client._concurrency import threads
from chidori_client._console import terminal
from chidori_client._console.inputs import parse_input, refuse_stray_pair
from chidori_client._control.requests import start_request
from chidori_client._files import sources
from chidori_client._hosting import attached, launched
from chidori_client._hosting.relay import relay_waits
from chidori_client._net.connection import Connection
from chidori_client._net.daemon import Daemon
from chidori_client._process import RUN_TOKEN
from chidori_client._runtime.driver import Main
from chidori_proto.v1 import runs_pb2

T = TypeVar("T")

_EXIT_FAILED, _EXIT_USAGE, _EXIT_DIVERGED, _EXIT_INTERRUPTED = 1, 2, 3, 130


def run(main: Main) -> None:
    """Run `main(input)`, an async or a plain function, as a durable agent. Call this last in the agent's file.

    Under `chidorictl run`, this serves the run that the daemon launched the process for.

    Under `python agent.py`, it starts an attached run, with `-i`, `--id` and `--model` from the command line, and
    prints the output. If the run does not complete, the process exits with 1 for a failure, 2 for bad input, 3 for a
    divergence and 130 for Ctrl-C.
    """
    if sys._getframe(1).f_globals.get("__name__") == "__mp_main__":
        return  # multiprocessing imports the agent's file again in each process that it spawns.
    if RUN_TOKEN in os.environ:
        # The token is removed, so that a program which the agent starts does not take itself for the agent.
        _to_completion(launched.serve(main, os.environ.pop(RUN_TOKEN)), main)
        return
    try:
        code = _to_completion(_serve_attached(main), main)
    except KeyboardInterrupt:
        code = _EXIT_INTERRUPTED
    except errors.ChidoriError as error:
        terminal.say(f"error: {error}")
        code = _EXIT_FAILED
    if code:
        sys.exit(code)


def _to_completion(work: Coroutine[Any, Any, T], main: Main) -> T:
    if iscoroutinefunction(main):
        return asyncio.run(work)
    return threads.block(work, threads.background_loop(), copy_context(), cancel_on_interrupt=True)


async def _serve_attached(main: Main) -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-i", "--input", action="append", default=[])
    parser.add_argument("--id")
    parser.add_argument("--model")
    flags, _ = parser.parse_known_args()  # The other arguments are the agent's own.
    try:
        refuse_stray_pair(sys.argv[1:])
        request = start_request(parse_input(flags.input), {"id": flags.id, "model": flags.model})
        attached.ask_for_lease(request)
    except errors.ChidoriError as error:
        terminal.say(f"error: {error}")
        return _EXIT_USAGE
    root = _add_source(request)
    daemon = Daemon()
    address = daemon.address()
    connection = Connection(daemon, address)
    try:
        started = await connection.request(connection.runs.Start, request)
        run_id = started.run.id
        terminal.say(f"run {run_id}")
        threading.Thread(target=relay_waits, args=(daemon, run_id), name="chidori-waits", daemon=True).start()
        running = attached.run_to_end(connection, main, run_id, started.token, Sites(str(root)), is_sole_run=True)
        return await _print_outcome(running, run_id)
    finally:
        await connection.close()


def _add_source(request: runs_pb2.StartRequest) -> Path:
    """Add the agent's source and how to launch it, and return the source's root.

    They let `chidorictl resume` take the run over if this process dies.
    """
    source, root = sources.of_module("__main__")
    if source:
        request.source.CopyFrom(source)
    # A module of a package can be launched only if the source holds the folder of that package.
    if source and ("/" in source.entry or not getattr(sys.modules["__main__"], "__package__", "")):
        launch = runs_pb2.Launch(source_root=str(root), working_folder=os.getcwd(), python=sys.executable)
        request.launch.CopyFrom(launch)
    return root


async def _print_outcome(running: Coroutine[Any, Any, Any], run_id: str) -> int:
    try:
        output = await running
    except asyncio.CancelledError:
        terminal.say(f"run {run_id} is interrupted; to go on: chidorictl resume {run_id}")
        raise
    except errors.RunStopped as error:
        terminal.say(f"error: {error}")
        return _EXIT_DIVERGED if isinstance(error, errors.Diverged) else _EXIT_FAILED
    except Exception as error:
        terminal.say(f"run {run_id} failed: {type(error).__name__}: {error}\nfor more: chidorictl show {run_id}")
        return _EXIT_FAILED
    print(terminal.format_output(values.encode(output, "output")))
    return 0
