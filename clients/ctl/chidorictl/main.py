"""The entry point of `chidorictl`. It registers the commands, and turns errors into messages and exit codes."""

import gc
import io
import os
import sys

# gRPC reads these on import. Its fork handlers and its own log would only add noise to stderr.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import grpc
import typer

from chidori_client import errors
from chidori_client.tooling import Daemon, error_from_rpc
from chidorictl.commands.admin import daemon, deleting, doctor, leases, policy, queues, store, tokens
from chidorictl.commands.inspecting import changes, console, files, history, inbox, page, reading, recordings
from chidorictl.commands.running import (
    backtesting,
    branching,
    deploying,
    dev,
    forking,
    replaying,
    schedules,
    starting,
    steering,
    upgrading,
)
from chidorictl.exits import Exit, UsageError
from chidorictl.views.output import say

app = typer.Typer(
    help="Run durable agents, and see what they did.\n\n"
    "Exit codes: 0 success, 1 failure, 2 usage, 3 divergence, 4 paused.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (
    starting,
    inbox,
    steering,
    reading,
    files,
    changes,
    branching,
    history,
    page,
    console,
    recordings,
    replaying,
    backtesting,
    forking,
    deploying,
    upgrading,
    dev,
    doctor,
    store,
    deleting,
    leases,
    queues,
):
    for command in module.COMMANDS:
        app.command(command.__name__.strip("_").replace("_", "-"))(command)
app.add_typer(daemon.app, name="daemon")
app.add_typer(policy.app, name="policy")
app.add_typer(schedules.app, name="schedule")
app.add_typer(tokens.app, name="token")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Recorded text may hold any character, whatever the locale.
    gc.freeze()  # Scanning the imported modules for garbage would take a tenth of a short command's time.
    if named := [command for command in app.registered_commands if command.name in sys.argv[1:2]]:
        app.registered_commands = named  # Otherwise typer would build the options of every command.
    try:
        code = app(prog_name="chidorictl", standalone_mode=False)
        sys.stdout.flush()
    except BrokenPipeError:  # as in `chidorictl ls | head`
        os._exit(Exit.SUCCESS)
    except typer.TyperException as error:
        code = _report_usage(error)
    except grpc.RpcError as error:
        code = _report(error_from_rpc(error, Daemon().named_address or str(Daemon().home)))
    except errors.ChidoriError as error:
        code = _report(error)
    sys.exit(code)


def _report(error: errors.ChidoriError) -> Exit:
    say(f"error: {error}")
    return Exit.USAGE if isinstance(error, UsageError) else Exit.FAILURE


def _report_usage(error: typer.TyperException) -> Exit:
    message, context = error.format_message(), getattr(error, "ctx", None)
    if message.startswith("Usage:"):  # no arguments at all
        say(message)
    else:
        say(f"error: {message}\nsee `{context.command_path if context else 'chidorictl'} --help`")
    return Exit.USAGE
