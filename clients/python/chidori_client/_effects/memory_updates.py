"""The two calls of which `memory.update` is made, in the async and the blocking API alike."""

from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from chidori_client._effects.caller import Caller
from chidori_client.errors import InvalidValue


@dataclass(frozen=True, slots=True)
class MemoryUpdate:
    """One update of one key. Repeat `read` and `write` until `write` returns True."""

    caller: Caller
    key: str
    namespace: str | None
    default: Any

    async def read(self) -> tuple[Any, str]:
        """Return the key's value and its version."""
        found = await self.caller.call("memory.get_versioned", {"key": self.key, "namespace": self.namespace})
        # The agent's function may change its argument, and another attempt must not see that.
        return deepcopy(self.default) if found["value"] is None else found["value"], found["version"]

    async def write(self, old: Any, value: Any, version: str) -> bool:
        """Set the key unless it has changed since it had this version, and return whether it was set."""
        if value is None and isinstance(old, list | dict):  # `lambda items: items.append(x)` would wipe the key.
            raise InvalidValue("the function of memory.update returned None; have it return the new value")
        args = {"key": self.key, "value": value, "version": version, "namespace": self.namespace}
        return bool(await self.caller.call("memory.compare_and_set", args))
