"""Makes sets iterate backwards in an agent's own code. Only a process of a drill loads this module.

Another hash seed leaves a set of two strings in the same order half of the time. Reversing it always shows whether the
agent depends on that order, and tells which line does. `launching/variations.py` has the values of the setting.
"""

from __future__ import annotations

import ctypes
import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

_SITE_PREFIX = "[chidorid] a set is iterated at "
_ITER_SLOT = 62  # Py_tp_iter
_WORDS_IN_A_TYPE = 48
_MOST_TO_POP_FROM = 1000  # Each reversed `pop` reads the whole set.


class _Iterable:
    """Like any class with this method, it has a slot that looks `__iter__` up by name."""

    def __iter__(self) -> Iterator[None]:
        return iter(())


class _Reverser:
    def __init__(self, setting: str) -> None:
        folders = (os.environ.get(name) for name in ("CHIDORI_SOURCE_ROOT", "CHIDORI_WORKSPACE"))
        self._roots = [os.path.join(folder, "") for folder in folders if folder]
        self._setting = setting
        self._last_printed = ""

    def applies(self, members: Any, forwards: Callable[[Any], Iterator[Any]]) -> bool:
        """Whether to reverse this set for the code that has called the caller of this method."""
        frame = sys._getframe(1).f_back
        if frame is None or len(members) < 2:
            return False
        file = frame.f_code.co_filename
        root = next((each for each in self._roots if file.startswith(each)), None)
        if root is None or "site-packages" in file or not any(map(_has_unsteady_hash, forwards(members))):
            return False
        site = f"{file[len(root) :]}:{frame.f_lineno}"
        if self._setting == "print" and site != self._last_printed:
            self._last_printed = site
            os.write(2, os.fsencode(f"{_SITE_PREFIX}{site}\n"))
        return self._setting in ("all", "print", site)


def install(setting: str) -> None:
    reverser = _Reverser(setting)
    forwards, pop_first = set.__iter__, set.pop

    def pop(members: set[Any]) -> Any:
        if len(members) > _MOST_TO_POP_FROM or not reverser.applies(members, forwards):
            return pop_first(members)
        last = list(forwards(members))[-1]
        members.remove(last)
        return last

    _replace_method(set, "pop", pop)
    _reverse(set, reverser)
    _reverse(frozenset, reverser)


def _reverse(kind: Any, reverser: _Reverser) -> None:
    forwards: Callable[[Any], Iterator[Any]] = kind.__iter__

    def iterate(members: Any) -> Iterator[Any]:
        return reversed(list(forwards(members))) if reverser.applies(members, forwards) else forwards(members)

    _replace_method(kind, "__iter__", iterate)
    # A built-in type calls its C function directly, so it gets the slot of a class that is written in Python.
    get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))
    by_name, words = get_slot(_Iterable, _ITER_SLOT), ctypes.c_void_p * _WORDS_IN_A_TYPE
    words.from_address(id(kind))[words.from_address(id(_Iterable))[:].index(by_name)] = by_name


def _replace_method(kind: type, name: str, function: Callable[..., Any]) -> None:
    gc.get_referents(vars(kind))[0][name] = function
    ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))(kind)


def _has_unsteady_hash(member: Any) -> bool:
    """Whether a hash surely depends on the process. That of a number does not, and the SDK fixes the order of tasks."""
    if isinstance(member, tuple):
        return any(map(_has_unsteady_hash, member))
    if hasattr(type(member), "add_done_callback"):
        return False
    by_address: object = object.__hash__
    return isinstance(member, (str, bytes)) or type(member).__hash__ is by_address
