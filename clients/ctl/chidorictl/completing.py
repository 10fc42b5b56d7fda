"""Says what may come next on a command line, for the scripts that `chidorictl completion` prints.

The answer's first line is `files`, `folders` or `words`. After `words`, each line has a word, a tab and a description.
The words are plain text: each script quotes them for its own shell, and evaluates none.

typer has completion too, but it runs the arguments' callbacks, which may start a daemon, and it quotes nothing for
bash. Imports here are late, because a person is waiting and most answers need few of them.
"""

import os
import re
import shlex
from contextlib import suppress
from typing import Any

from chidorictl import catalog

Words = dict[str, str]  # each word, with its description

_END = "\0"  # A command line cannot hold this, so it can mark the word that is being typed.
_CHOICES = re.compile(r"[a-z]+(\|[a-z]+)+")
_KNOWN_VALUES = {
    "CHECK": ("steps", "order", "files"),
    "ROLE": ("operator", "backend", "approver", "worker", "reader"),
}


def answer(line: str) -> str:
    """Complete the last word of `line`, which is the command line up to the cursor."""
    *before, typed = _split(line)
    before = before[1:]
    if typed.startswith("--") and "=" in typed and "--" not in before:
        flag, _, typed = typed.partition("=")
        before.append(flag)
    found = _complete(before, typed)
    if isinstance(found, str):
        return f"{found}\n"
    # A control character in a word would break this format, or reach the terminal.
    matches = (word for word in found if word.startswith(typed) and word.isprintable())
    return "words\n" + "".join(f"{word}\t{''.join(filter(str.isprintable, found[word]))}\n" for word in matches)


def _split(line: str) -> list[str]:
    """Split a line into words as a shell does. The last may be empty, and may lack its closing quote."""
    for closing in ("", '"', "'"):
        with suppress(ValueError):
            *words, last = shlex.split(line + _END + closing)
            return [*words, last.partition(_END)[0]]
    return [""]


def _complete(before: list[str], typed: str) -> Words | str:
    if before in ([], ["help"]):
        if typed.startswith("-"):
            return {"--help": "List the commands.", "--version": "Print the release."}
        return {name: entry.summary for name, entry in catalog.COMMANDS.items()}
    name, *rest = before
    if name not in catalog.COMMANDS:
        return {}
    if "--" in rest:  # The rest is for the agent, or is the command of `exec`.
        return "files"
    from chidorictl import dispatch

    command = dispatch.load([name]).commands[name]
    if subcommands := getattr(command, "commands", None):
        if not rest:
            return {word: _first_sentence(each.help) for word, each in subcommands.items() if not each.hidden}
        if (command := subcommands.get(rest.pop(0))) is None:
            return {}
    return _within(command, rest, typed)


def _within(command: Any, before: list[str], typed: str) -> Words | str:
    """Complete a flag, a flag's value or an argument of this command."""
    from chidorictl.views.help_pages import is_argument

    arguments = [each for each in command.params if is_argument(each)]
    options = [each for each in command.params if not is_argument(each) and not each.hidden]
    flags = {flag: option for option in options for flag in (*option.opts, *option.secondary_opts)}
    given: dict[str, str] = {}
    position, words = 0, iter(before)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in flags and not flags[flag].is_flag:
            if not equals and (value := next(words, _END)) == _END:
                return _values(flags[flag].metavar, command.name, given, typed)
            given[flag] = value
        elif not word.startswith("-"):
            position += 1
    if arguments and arguments[-1].nargs == -1:
        position = min(position, len(arguments) - 1)
    metavar = arguments[position].metavar.strip("[].") if position < len(arguments) else ""
    if typed.startswith("-") or not metavar or metavar.startswith("--"):
        return {flag: _first_sentence(option.help) for flag, option in flags.items()} | {"--help": "Show the help."}
    return _values(metavar, command.name, given, typed)


def _values(metavar: str, command: str, given: dict[str, str], typed: str) -> Words | str:
    """Complete a value. Its metavar says what kind it is."""
    from chidorictl.arguments import filters, run_ids

    if metavar in ("FILE", "PATH", "FILE|DIR", "DIR|URL"):
        return "files"
    if metavar == "DIR":
        return "folders"
    if metavar in ("RUN", "OTHER_RUN"):
        return _fixtures(given["--runs-dir"]) if "--runs-dir" in given else run_ids.suggest(command, typed)
    if _CHOICES.fullmatch(metavar):
        return dict.fromkeys(metavar.split("|"), "")
    return dict.fromkeys(filters.STATUSES if metavar == "STATUS" else _KNOWN_VALUES.get(metavar, ()), "")


def _fixtures(folder: str) -> Words:
    with suppress(OSError), os.scandir(os.path.expanduser(folder)) as entries:
        return dict.fromkeys(sorted(entry.name for entry in entries if entry.is_dir()), "fixture")
    return {}


def _first_sentence(text: str) -> str:
    return re.split(r"(?<=\.)\s", " ".join(text.split()))[0]
