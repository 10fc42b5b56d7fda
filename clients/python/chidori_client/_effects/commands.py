"""Commands, which the daemon runs in a sandbox on the run's workspace."""

from typing import Any

from chidori_client._effects.caller import Caller
from chidori_client.commands import CommandResult


async def run_command(caller: Caller, args: dict[str, Any], key: str | None) -> CommandResult:
    result = await caller.call("exec", args, key)
    return CommandResult(result["code"], result["stdout"], result["stderr"], result["truncated"])
