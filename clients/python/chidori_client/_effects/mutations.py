"""Detects that a step or tool changed what it was given. Replay skips the function, and would lose the change."""

import collections
import functools
from collections.abc import Callable
from typing import Any

from chidori_client._codec import details, values
from chidori_client.errors import InvalidValue

_CONTAINERS = (list, dict, set, bytearray, collections.deque, collections.UserList, collections.UserDict)
_SCALARS = frozenset((str, int, float, bool, bytes, type(None)))


class InputSnapshot:
    """The contents of a function's inputs, as they were just before it ran."""

    def __init__(self, name: str, function: Callable[..., Any], arguments: dict[str, Any], *, is_tool: bool) -> None:
        """A tool may change the object whose method it is, since that is the effect which replay is meant to skip."""
        self._name = name
        inputs = {f"its argument {label}": value for label, value in arguments.items() if type(value) not in _SCALARS}
        while isinstance(function, functools.partial):
            inputs |= {f"its bound argument {key}": value for key, value in enumerate(function.args, 1)}
            inputs |= {f"its bound argument {key}": value for key, value in function.keywords.items()}
            function = function.func
        if not is_tool and isinstance(owner := getattr(function, "__self__", None), _CONTAINERS):
            inputs[f"the {type(owner).__name__} whose method it is"] = owner
        self._before = [(label, value, _contents(value)) for label, value in inputs.items()]

    def require_unchanged(self) -> None:
        for label, value, before in self._before:
            after = _contents(value)
            if len(before) != len(after) or not all(map(_is_same, before, after)):
                raise InvalidValue(
                    f"{self._name} changed {label}, and replay would lose the change; have it change a copy and "
                    "return that, and make the change outside. If other code changed it meanwhile, pass a copy"
                )


def _contents(root: Any) -> list[Any]:
    """List every value that can be reached through containers and fields, and the size of each container."""
    found, seen = [root], set()
    for value in found:
        if type(value) in _SCALARS or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict | collections.UserDict):
            found += [len(value), *value, *value.values()]
        elif isinstance(value, bytearray):
            found.append(bytes(value))
        elif isinstance(value, (*_CONTAINERS, tuple, frozenset)):
            found += [len(value), *value]
        elif not isinstance(value, type) and values.has_fields(type(value)):
            found += details.members_of(value).values()
    return found


def _is_same(before: Any, after: Any) -> bool:
    """Compare two items of `_contents`. Containers only need the same type, since their members are listed too."""
    if before is after:
        return True
    if type(before) is not type(after):
        return False
    is_container = isinstance(before, (*_CONTAINERS, tuple, frozenset)) or values.has_fields(type(before))
    return is_container or (before == after) is True
