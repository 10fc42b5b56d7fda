"""`chidori.memory`: values that outlive runs."""

import builtins
import inspect
from collections.abc import Callable
from typing import Any

from chidori_client._effects.caller import Caller, Pending
from chidori_client._effects.memory_updates import MemoryUpdate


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

    def update(
        self, key: str, fn: Callable[[Any], Any], default: Any = None, *, namespace: str | None = None
    ) -> Pending[Any]:
        """Replace the value of `key` with `fn(value)`, atomically across runs, and return the new value.

        `fn` gets `default` if the key is missing or its value is None, and may be async. It is called again if another
        run changes the key meanwhile, and on replay. So it must have no side effect, and must give the same result for
        the same value. If it raises, nothing is written.
        """
        return _updated(MemoryUpdate(Caller.here(), key, namespace, default), fn)

    def list(self, prefix: str = "", *, namespace: str | None = None) -> Pending[builtins.list[str]]:
        """Return the keys that start with `prefix`, sorted."""
        return Caller.here().call("memory.list", {"prefix": prefix or None, "namespace": namespace})

    def delete(self, key: str, *, namespace: str | None = None) -> Pending[bool]:
        """Remove `key`, and return whether it existed."""
        return Caller.here().call("memory.delete", {"key": key, "namespace": namespace})

    def clear(self, *, namespace: str | None = None) -> Pending[int]:
        """Remove every key of the namespace, and return how many there were."""
        return Caller.here().call("memory.clear", {"namespace": namespace})


async def _updated(update: MemoryUpdate, fn: Callable[[Any], Any]) -> Any:
    while True:
        old, version = await update.read()
        new = fn(old)
        if inspect.isawaitable(new):
            new = await new
        if await update.write(old, new, version):
            return new


async def _or_default(default: Any, reading: Pending[Any]) -> Any:
    value = await reading
    return default if value is None else value
