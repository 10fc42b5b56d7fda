"""Makes `time`, `datetime` and the functions that sleep use the process's recorded clock."""

from __future__ import annotations

import gc
import sys
import time

from .patching import before_import, caller, replace, when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    from .process import Process

# These packages have the real clock. gRPC hands its deadlines to C code, which compares them with the real time.
_REAL = frozenset({"grpc", "chidori_client"})
# These read the clock or sleep more often in one pass than in another, so they see the clock and do not move it.
_PASSIVE = frozenset({"logging", "http", "subprocess", "multiprocessing", "structlog", "loguru", "rich", "tqdm"})

_real_time_ns, _real_sleep = time.time_ns, time.sleep


def install(process: Process) -> None:
    functions = _Functions(process)
    functions.patch_time()
    when_imported("datetime", functions.patch_datetime)
    when_imported("asyncio.tasks", functions.patch_asyncio)
    # time-machine rewrites the built-in functions in memory, and would crash on anything else in their place.
    before_import("_time_machine", functions.restore)


def _clear_type_cache() -> None:
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


class _Functions:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._is_restored = False
        # Each namespace comes with the functions that it held before.
        self._originals = [(vars(time), {name: each for name, each in vars(time).items() if callable(each)})]

    def restore(self) -> None:
        """Give the whole process the real clock."""
        self._is_restored = True
        for namespace, original in self._originals:
            namespace.update(original)
        _clear_type_cache()

    def patch_time(self) -> None:
        read, localtime, strftime, asctime = self._read, time.localtime, time.strftime, time.asctime

        def sleep(seconds: float, /) -> None:
            wake = self._going_to_sleep(caller())
            _real_sleep(seconds)
            wake(seconds)

        def of_now(convert: Callable[[float], Any]) -> Callable[..., Any]:
            return lambda seconds=None, /: convert(read(caller()) // 10**9 if seconds is None else seconds)

        replace(time, "time", lambda: read(caller()) / 10**9)
        replace(time, "time_ns", lambda: read(caller()))
        replace(time, "sleep", sleep)
        for name in ("localtime", "gmtime", "ctime"):
            replace(time, name, of_now(getattr(time, name)))
        replace(time, "asctime", lambda *at: asctime(*at or [localtime(read(caller()) // 10**9)]))
        replace(time, "strftime", lambda text, /, *at: strftime(text, *at or [localtime(read(caller()) // 10**9)]))

    def patch_datetime(self, module: Any) -> None:
        """Change the methods of the classes themselves.

        With a subclass in the place of `datetime`, pickles would name that subclass, and compiled libraries such as
        pandas and pydantic would hold another class than the program does.
        """
        read, real_now, real_utcnow = self._read, vars(module.datetime)["now"], vars(module.datetime)["utcnow"]
        is_built_in = hasattr(real_now, "__objclass__")  # If not, the method is in Python and calls `time.time`.
        if self._is_restored or not is_built_in:
            return

        def now(cls: Any, tz: Any = None) -> Any:
            return cls.fromtimestamp(read(caller()) / 10**9, tz)

        def utcnow(cls: Any) -> Any:
            real_utcnow(module.datetime)  # From Python 3.12 on, this gives a warning that programs may look for.
            at = module.datetime.fromtimestamp(read(caller()) / 10**9, module.timezone.utc)
            return cls(at.year, at.month, at.day, at.hour, at.minute, at.second, at.microsecond)

        def today(cls: Any) -> Any:
            return cls.fromtimestamp(read(caller()) / 10**9)

        for kind, method in ((module.datetime, now), (module.datetime, utcnow), (module.date, today)):
            members = gc.get_referents(vars(kind))[0]  # A built-in class shows its members only through a proxy.
            method.__doc__, method.__qualname__ = members[method.__name__].__doc__, f"{kind.__name__}.{method.__name__}"
            method.__module__ = "datetime"
            self._originals.append((members, {method.__name__: members[method.__name__]}))
            members[method.__name__] = classmethod(method)
        _clear_type_cache()

    def patch_asyncio(self, module: Any) -> None:
        real_sleep = module.sleep

        async def sleep(delay: float, result: Any = None, **options: Any) -> Any:
            wake = self._going_to_sleep(caller())
            result = await real_sleep(delay, result, **options)
            wake(delay)
            return result

        sleep.__module__, sleep.__qualname__, sleep.__doc__ = module.__name__, "sleep", real_sleep.__doc__
        module.sleep = sleep
        if "sleep" in vars(sys.modules["asyncio"]):  # The package has already copied the name.
            vars(sys.modules["asyncio"])["sleep"] = sleep

    def _read(self, frame: FrameType) -> int:
        clock = self._process.clock()
        if clock is None or self._is_restored or (package := _package_of(frame)) in _REAL:
            return _real_time_ns()
        return clock.now if package in _PASSIVE else clock.read(frame)

    def _going_to_sleep(self, frame: FrameType) -> Callable[[float], None]:
        """Return a function to call after the sleep. It counts from now, so sleeps that overlap do not add up."""
        clock, package = self._process.clock(), _package_of(frame)
        if clock is None or package in _REAL or package in _PASSIVE:
            return lambda seconds: None
        start = clock.now
        return lambda seconds: clock.reach(start + round(max(float(seconds), 0) * 10**6) * 1000)
