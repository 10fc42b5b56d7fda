"""Runs the daemon, or a Python file, so that SIGUSR2 makes it count its objects by type.

A leak of a few bytes for each run would take days to show in resident memory, and shows in these counts at once.
"""

import ctypes
import gc
import json
import os
import re
import runpy
import signal
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import ModuleType

_COLLECTIONS = (dict, list, set, deque, defaultdict, OrderedDict, Counter)
_LRU_CACHE = type(lru_cache(int))


def count(*_):
    gc.unfreeze()
    # A cache with a bound may take days to fill, and is no leak. Those with no bound are left as they are.
    for cache in [each for each in gc.get_objects() if type(each) is _LRU_CACHE and each.cache_info().maxsize]:
        cache.cache_clear()
    re.purge()
    sys._clear_type_cache()
    fill_string_cache()
    while gc.collect():  # The values of a weak dictionary become garbage only once their keys have been collected.
        pass
    blocks = sys.getallocatedblocks()  # The collector does not know of strings and numbers, and this counts them too.
    heap = malloc_bytes() // 1024
    types = Counter(f"{type(each).__module__}.{type(each).__qualname__}" for each in gc.get_objects())
    unfinished = folder / f"{os.getpid()}.tmp"
    unfinished.write_text(json.dumps({"blocks": blocks, "types": types + lengths() + Counter({"KiB of malloc": heap})}))
    unfinished.rename(unfinished.with_suffix(".json"))


def malloc_bytes():
    """Return how much glibc has handed out. If memory grows and this does not, the allocator is keeping free memory."""

    class Info(ctypes.Structure):
        _fields_ = (("fields", ctypes.c_size_t * 10),)

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Info
    _, _, _, _, mapped, _, _, in_arenas, _, _ = mallinfo().fields
    return mapped + in_arenas


def fill_string_cache():
    """pydantic keeps 16,384 short strings, and has no way to drop them. A full cache always counts the same."""
    if pydantic_core := sys.modules.get("pydantic_core"):
        for first in range(0, 300_000, 1000):
            pydantic_core.from_json(json.dumps(list(map(str, range(first, first + 1000)))))


def lengths():
    """Return the length of each collection that is an attribute, which shows where strings and numbers pile up."""
    found = Counter()
    for each in gc.get_objects():
        if type(each).__dictoffset__ and not isinstance(each, type):
            owner = each.__name__ if type(each) is ModuleType else type(each).__qualname__
            with suppress(AttributeError):
                for name, value in list(object.__getattribute__(each, "__dict__").items()):
                    if type(value) in _COLLECTIONS:
                        found[f"items in {owner}.{name}"] += len(value)
    return found


folder, program = Path(sys.argv[1]), sys.argv[2]
del sys.argv[1:3]
signal.signal(signal.SIGUSR2, count)
if program.endswith(".py"):
    sys.path[0] = str(Path(program).parent)
    runpy.run_path(program, run_name="__main__")
else:
    runpy.run_module(program, run_name="__main__")
