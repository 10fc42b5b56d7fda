"""Commands, which the daemon runs in a sandbox on the run's workspace."""

from typing import Any

from chidori_client._effects.caller import Caller
from chidori_client._effects.retry_policies import with_retry
from chidori_client.commands import CommandResult
from chidori_client.retries import Retry


async def run_command(caller: Caller, args: dict[str, Any], key: str | None, retry: Retry | None) -> CommandResult:
    result = await caller.send(with_retry(caller.draft("exec", args, key), retry))
    return CommandResult(result["code"], result["stdout"], result["stderr"], result["truncated"])
