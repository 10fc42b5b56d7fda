"""Lays out a command's `--help`. typer's own layout shows Python's types and the bounds of 64-bit integers."""

from collections import defaultdict
from typing import Any

from typer.core import TyperCommand

# A flag that has one of these as its `rich_help_panel` is listed under that heading.
POLICY, FILTERS, QUEUE = "Policy", "Filters", "Queueing"


class Command(TyperCommand):
    """A command whose usage line shows each argument's metavar as it is written, and whose flags are grouped."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(_argument(each) for each in self.params if is_argument(each))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list, {"Arguments": [], "Options": []})
        parameters: list[Any] = self.get_params(ctx)
        for each in parameters:
            if is_argument(each):
                sections["Arguments"].append((each.metavar.strip("[]"), each.help))
            elif not each.hidden:
                sections[getattr(each, "rich_help_panel", None) or "Options"].append((_flag(each), _help(each)))
        for heading, rows in sections.items():
            if rows:
                with formatter.section(heading):
                    formatter.write_dl(rows, col_max=24)


def is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _argument(argument: Any) -> str:
    name: str = argument.metavar
    return name if argument.required or name.startswith(("[", "--")) else f"[{name}]"


def _flag(option: Any) -> str:
    names = ", ".join(sorted([*option.opts, *option.secondary_opts], key=lambda name: name.startswith("--")))
    return names if option.is_flag else f"{names} {option.metavar}"


def _help(option: Any) -> str:
    notes = [
        "Required." if option.required else "",
        "May be repeated." if option.multiple else "",
        f"Default: {option.default}." if option.default and option.show_default else "",
        f"Default: ${option.envvar}." if option.envvar else "",
    ]
    return " ".join(filter(None, [option.help, *notes]))
