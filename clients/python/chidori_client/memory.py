"""`chidori.memory`: values that outlive runs."""

import builtins
from typing import Any

from chidori_client._effects.caller import Caller, Pending


class Memory:
    """A key-value store that every run of the daemon shares.

    Each read is recorded, so a replay sees the value that the run saw. Each method takes a `namespace`, which is a
    separate set of keys. Keys and namespaces have up to 250 bytes. What a branch or a fork writes is visible only to
    itself.
    """

    def get(self, key: str, default: Any = None, *, namespace: str | None = None) -> Pending[Any]:
        """Return the value of `key`, or `default` if there is no such key or its value is None."""
        return _or_default(default, Caller.here().call("memory.get", {"key": key, "namespace": namespace}))

    def set(self, key: str, value: Any, *, namespace: str | None = None) -> Pending[None]:
        """Store a JSON value under `key`. The write and its record are committed together."""
        return Caller.here().call("memory.set", {"key": key, "value": value, "namespace": namespace})

    def list(self, prefix: str = "", *, namespace: str | None = None) -> Pending[builtins.list[str]]:
        """Return the keys that start with `prefix`, sorted."""
        return Caller.here().call("memory.list", {"prefix": prefix or None, "namespace": namespace})

    def delete(self, key: str, *, namespace: str | None = None) -> Pending[bool]:
        """Remove `key`, and return whether it existed."""
        return Caller.here().call("memory.delete", {"key": key, "namespace": namespace})

    def clear(self, *, namespace: str | None = None) -> Pending[int]:
        """Remove every key of the namespace, and return how many there were."""
        return Caller.here().call("memory.clear", {"namespace": namespace})


async def _or_default(default: Any, reading: Pending[Any]) -> Any:
    value = await reading
    return default if value is None else value
