"""Makes the functions of `random`, `uuid.uuid4` and `tempfile`'s names follow the run's seed.

A `random.Random` of the program's own is left alone. Steps may draw from it too, and since a resume skips them, the
later steps would then repeat their numbers.
"""

from __future__ import annotations

import os
import sys

from .patching import caller, replace, when_imported

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from random import Random
    from types import FrameType
    from typing import Any

    from .process import Process

_TEMPORARY_NAME_LENGTH = 8


def install(process: Process) -> None:
    streams = _Streams(process)
    when_imported("random", lambda module: _RandomModule(module, process, streams).patch())
    when_imported("uuid", lambda module: _patch_uuid(module, streams))
    when_imported("tempfile", lambda module: _patch_tempfile(module, streams))


class _Streams:
    """The generators of one process. Each installed package has its own, so its draws never shift the program's."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._source = ("", "")
        self._generators: dict[tuple[str, str, bool], Random] = {}
        self._packages: dict[str, str] = {}  # By file, this has the installed package, or nothing for other code.

    def get(self, purpose: str, frame: FrameType | None = None) -> Random | None:
        """Return the generator for the calling code, or None if that has real randomness."""
        process = self._process
        if not process.is_replayed():
            return None
        is_in_background = process.is_in_background
        if is_in_background and process.has_steps:  # The thread may be working for a step.
            return None
        if self._source != (process.seed, process.name):
            self._source, self._generators = (process.seed, process.name), {}
        key = (purpose, self._package_of(frame) if frame else "", is_in_background)
        if (generator := self._generators.get(key)) is None:
            module = sys.modules.get("random") or __import__("random")
            if not hasattr(module, "SystemRandom"):  # A module of the project's hides the standard one.
                return None
            generator = self._generators.setdefault(key, module.Random(ascii((*self._source, *key))))
        return generator

    def _package_of(self, frame: FrameType) -> str:
        file = frame.f_code.co_filename
        if (package := self._packages.get(file)) is None:
            is_installed = "/site-packages/" in file or "/dist-packages/" in file
            package = self._packages[file] = file.rpartition("-packages/")[2].partition("/")[0] if is_installed else ""
        return package


class _RandomModule:
    """Chooses a generator for each call of a function of `random`.

    Python's own generator serves steps and tools, and all code once the program has chosen a seed or a state.
    """

    def __init__(self, module: Any, process: Process, streams: _Streams) -> None:
        self._module = module
        self._process = process
        self._streams = streams
        self._pythons: Random = module._inst
        self._is_seeded = False
        # A program that has saved a state expects every later draw to follow from it, whichever package makes it.
        self._saved_state: object = None

    def patch(self) -> None:
        special: dict[str, Callable[..., Any]] = {
            "seed": self._seed,
            "getstate": self._getstate,
            "setstate": self._setstate,
        }
        for name in self._module.__all__:
            if getattr(getattr(self._module, name), "__self__", None) is self._pythons:
                replace(self._module, name, special.get(name) or self._drawing(name))
        os.register_at_fork(after_in_child=self._forget_seed)  # Python seeds its own generator again in a child.

    def _drawing(self, name: str) -> Callable[..., Any]:
        def draw(*args: Any, **kwargs: Any) -> Any:
            return getattr(self._generator(caller()), name)(*args, **kwargs)

        return draw

    def _generator(self, frame: FrameType | None) -> Random:
        if self._is_seeded:
            return self._pythons
        return self._streams.get("random", None if self._saved_state else frame) or self._pythons

    def _seed(self, a: Any = None, version: int = 2) -> None:
        self._pythons.seed(a, version)
        if self._process.is_replayed():
            self._is_seeded = a is not None

    def _getstate(self) -> object:
        generator = self._generator(None)
        state = generator.getstate()
        if generator is not self._pythons:
            self._saved_state = state
        return state

    def _setstate(self, state: Any) -> None:
        if self._process.is_replayed():
            self._is_seeded = state != self._saved_state
        self._generator(None).setstate(state)

    def _forget_seed(self) -> None:
        self._is_seeded = False


def _patch_uuid(module: Any, streams: _Streams) -> None:
    real_uuid4 = module.uuid4

    def uuid4() -> Any:
        generator = streams.get("uuid", caller())
        return module.UUID(int=generator.getrandbits(128), version=4) if generator else real_uuid4()

    uuid4.__module__, uuid4.__qualname__, uuid4.__doc__ = "uuid", "uuid4", real_uuid4.__doc__
    module.uuid4 = uuid4


def _patch_tempfile(module: Any, streams: _Streams) -> None:
    real_names = module._get_candidate_names

    class Names:
        def __iter__(self) -> Names:
            return self

        def __next__(self) -> str:
            if generator := streams.get("tempfile"):
                return "".join(generator.choices(module._RandomNameSequence.characters, k=_TEMPORARY_NAME_LENGTH))
            return str(next(real_names()))

    module._get_candidate_names = Names
