"""Loads a command and runs it, and turns its errors into messages and exit codes."""

import gc
import io
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Any

import grpc
import typer

from chidori_client import errors
from chidori_client.tooling import Daemon, error_from_rpc
from chidorictl import catalog
from chidorictl.exits import Exit, UsageError
from chidorictl.views.help_pages import Command
from chidorictl.views.output import say

# Other tools have these names for the same tasks.
_KNOWN_ELSEWHERE = {
    "list": "ls",
    "ps": "ls",
    "new": "init",
    "start": "run",
    "status": "show",
    "stop": "cancel",
    "kill": "cancel",
    "rm": "delete",
    "test": "replay",
    "console": "ui",
    "version": "--version",
}


def load(names: Iterable[str] = catalog.COMMANDS) -> Any:
    """Import the commands with these names, and return typer's group of them."""
    app = typer.Typer(
        callback=lambda: None,  # Without a callback, typer would make a lone command the whole program.
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in names:
        module = import_module(f"chidorictl.commands.{catalog.COMMANDS[name].module}")
        if group := getattr(module, "app", None):
            for subcommand in group.registered_commands:
                subcommand.cls = Command
            app.add_typer(group, name=name)
        else:
            functions = {each.__name__.strip("_").replace("_", "-"): each for each in module.COMMANDS}
            app.command(name, cls=Command)(functions[name])
    return typer.main.get_command(app)


def run(words: list[str]) -> int:
    """Run the command that the first word names, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Recorded text may hold any character, whatever the locale.
    try:
        if words[0] not in catalog.COMMANDS:
            raise UsageError(f"{_not_a_command(words[0])}\nsee `chidorictl --help`")
        group = load(words[:1])
        gc.freeze()  # Scanning the imported modules for garbage would take a tenth of a short command's time.
        return int(group(words, prog_name="chidorictl", standalone_mode=False) or Exit.SUCCESS)
    except typer.TyperException as error:
        return _report_usage(error)
    except grpc.RpcError as error:
        return _report(error_from_rpc(error, Daemon().named_address or str(Daemon().home)))
    except errors.ChidoriError as error:
        return _report(error)


def _not_a_command(word: str) -> str:
    import difflib  # Only a mistake needs it.

    if word.startswith("-"):
        return f"the command comes first, and flags such as {word} after it"
    if "." in word:
        return f"there is no command {word!r}; to run an agent, write `chidorictl run {word}`"
    close = [_KNOWN_ELSEWHERE[word]] if word in _KNOWN_ELSEWHERE else difflib.get_close_matches(word, catalog.COMMANDS)
    return f"there is no command {word!r}" + (f"; did you mean `chidorictl {close[0]}`?" if close else "")


def _report(error: errors.ChidoriError) -> Exit:
    say(f"error: {error}")
    return Exit.USAGE if isinstance(error, UsageError) else Exit.FAILURE


def _report_usage(error: typer.TyperException) -> Exit:
    message, context = error.format_message().replace(": Value error, ", ": "), getattr(error, "ctx", None)
    if message.startswith("Usage:"):  # a group, with no subcommand
        say(message)
    else:
        say(f"error: {message}\nsee `{context.command_path if context else 'chidorictl'} --help`")
    return Exit.USAGE
