"""Values that outlive runs."""

import builtins
from typing import Any

from chidori_client._effects.caller import Caller, Pending


class Memory:
    """A branch or a fork writes to an overlay of its own."""

    def get(self, key: str, default: Any = None, *, namespace: str | None = None) -> Pending[Any]:
        return _or(default, Caller.here().call("memory.get", {"key": key, "namespace": namespace}))

    def set(self, key: str, value: Any, *, namespace: str | None = None) -> Pending[None]:
        return Caller.here().call("memory.set", {"key": key, "value": value, "namespace": namespace})

    def list(self, prefix: str = "", *, namespace: str | None = None) -> Pending[builtins.list[str]]:
        """The keys, sorted."""
        return Caller.here().call("memory.list", {"prefix": prefix or None, "namespace": namespace})

    def delete(self, key: str, *, namespace: str | None = None) -> Pending[bool]:
        """Whether there was such a key."""
        return Caller.here().call("memory.delete", {"key": key, "namespace": namespace})

    def clear(self, *, namespace: str | None = None) -> Pending[int]:
        """How many keys there were."""
        return Caller.here().call("memory.clear", {"namespace": namespace})


async def _or(default: Any, reading: Pending[Any]) -> Any:
    value = await reading
    return default if value is None else value
