"""`run(main)`: the last line of an agent's file."""

import argparse
import asyncio
import os
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from contextvars import copy_context
from inspect import iscoroutinefunction
from pathlib import Path
from typing import Any, TypeVar

from chidori_client import errors
from chidori_client._codec import values
from chidori_client._codec.sites import Sites
from chidori_client._concurrency import threads
from chidori_client._concurrency.scope import RUN_TOKEN, process
from chidori_client._console import terminal
from chidori_client._console.inputs import parse_input, refuse_stray_pair
from chidori_client._files import sources
from chidori_client._hosting import script
from chidori_client._hosting.relay import relay_waits
from chidori_client._net.connection import Connection
from chidori_client._net.daemon import Daemon
from chidori_client._runtime import driver
from chidori_client._runtime.driver import Main
from chidori_client.client import start_request
from chidori_proto.v1 import runs_pb2

T = TypeVar("T")

_EXIT_FAILED, _EXIT_USAGE, _EXIT_DIVERGED, _EXIT_INTERRUPTED = 1, 2, 3, 130


def is_launched() -> bool:
    """Whether the daemon started this process for a run that it has not opened yet."""
    return RUN_TOKEN in os.environ


def run(main: Main) -> None:
    """Run `main(input)`, async or plain, as a durable agent.

    Under `chidorictl run` this serves the run that the daemon started. As `python agent.py` it starts an
    attached run, takes `-i`, `--id` and `--model` from the command line, and prints the output.
    """
    if sys._getframe(1).f_globals.get("__name__") == "__mp_main__":
        return  # multiprocessing imports the agent's file again in each process that it spawns.
    if is_launched():
        # Taken out, so that a program which the agent starts does not take itself for the agent.
        _to_completion(_serve_launched(main, os.environ.pop(RUN_TOKEN)), main)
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


async def _serve_launched(main: Main, token: str) -> None:
    os.dup2(2, 1)  # Standard output is no result here, so it may keep its order with the rest of the log.
    connection, session = script.open_session(token, script=False)
    process.only_scope = session.root

    def exit_unless_finished() -> None:
        if not session.finish_message:
            script.exit_as_if_killed(session)

    with suppress(errors.RunStopped):  # The daemon knows, and `chidorictl show` tells.
        await driver.drive(session, main, on_close=exit_unless_finished)
    await connection.close()


async def _serve_attached(main: Main) -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-i", "--input", action="append", default=[])
    parser.add_argument("--id")
    parser.add_argument("--model")
    flags, _ = parser.parse_known_args()  # The rest are the agent's own.
    try:
        refuse_stray_pair(sys.argv[1:])
        request = start_request(parse_input(flags.input), {"id": flags.id, "model": flags.model})
    except errors.ChidoriError as error:
        terminal.say(f"error: {error}")
        return _EXIT_USAGE
    root = _add_source(request)
    daemon = Daemon()
    address = daemon.address()
    connection = Connection(daemon, address)
    try:
        started = await connection.ask(connection.runs.Start, request)
        run_id = started.run.id
        terminal.say(f"run {run_id}")
        threading.Thread(target=relay_waits, args=(daemon, run_id), name="chidori-waits", daemon=True).start()
        return await _print_ending(connection.attend(main, run_id, started.token, Sites(str(root)), alone=True), run_id)
    finally:
        await connection.close()


def _add_source(request: runs_pb2.StartRequest) -> Path:
    """With these, `chidorictl resume` can take the run over if this process dies."""
    source, root = sources.of_module("__main__")
    if source:
        request.source.CopyFrom(source)
    # A module of a package can be launched only if the source holds the folder of that package.
    if source and ("/" in source.entry or not getattr(sys.modules["__main__"], "__package__", "")):
        launch = runs_pb2.Launch(source_root=str(root), working_folder=os.getcwd(), python=sys.executable)
        request.launch.CopyFrom(launch)
    return root


async def _print_ending(attending: Coroutine[Any, Any, Any], run_id: str) -> int:
    try:
        output = await attending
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
