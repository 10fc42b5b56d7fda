"""`chidorictl completion`, which prints a shell's script. The scripts get their words from `chidorictl.completing`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(shell: Annotated[Shell, Argument(metavar="bash|zsh|fish", help="Your shell.")]) -> None:
    """Print a script that completes commands, flags and run ids. It never starts a daemon.

    To install it, run the line for your shell, and open a new terminal:

    \b
    chidorictl completion bash >> ~/.bashrc
    chidorictl completion zsh >> ~/.zshrc
    chidorictl completion fish >> ~/.config/fish/config.fish

    The script asks chidorictl for its words, so it stays current when you upgrade.
    """
    print("\n" + Path(__file__).with_name("shells").joinpath(f"chidorictl.{shell}").read_text(), end="")


COMMANDS = (completion,)
