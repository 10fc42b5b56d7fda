"""Replacing functions of the standard library in a way that the code which uses them cannot tell."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import FrameType, ModuleType
    from typing import Any


def watch_imports() -> None:
    sys.meta_path.insert(0, _FINDER)


def caller() -> FrameType:
    """Return the frame that called the replacement which calls this. A call from C alone gets the replacement's."""
    frame = sys._getframe(1)
    return frame.f_back or frame


def replace(module: Any, name: str, function: Callable[..., Any]) -> None:
    """Put `function` in the place of a module's function. It can be pickled by that name, as the original could.

    A built-in function does not become a method when a class holds it, as `logging.Formatter` holds `time.localtime`.
    So the replacement is an object that can be called, and not a plain function.
    """
    original = getattr(module, name)
    members = {
        "__call__": staticmethod(function),
        "__getattr__": lambda self, attribute: getattr(original, attribute),
        "__reduce__": lambda self: name,
        "__repr__": lambda self: repr(original),
        "__module__": module.__name__,
        "__doc__": original.__doc__,
        "__wrapped__": staticmethod(original),
    }
    setattr(module, name, type(name, (), members)())


def when_imported(name: str, patch: Callable[[Any], None]) -> None:
    """Call `patch` with a module once it has been imported, so that a program pays only for what it uses."""
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        _FINDER.patches[name] = patch


def before_import(name: str, prepare: Callable[[], None]) -> None:
    _FINDER.preparations[name] = prepare


class _Finder:
    def __init__(self) -> None:
        self.preparations: dict[str, Callable[[], None]] = {}
        self.patches: dict[str, Callable[[Any], None]] = {}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if prepare := self.preparations.get(name):
            prepare()
        if name not in self.patches:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if _is_standard(spec):  # A project may have a module of its own called `random`.
                    spec.loader = _Loader(spec.loader, self.patches[name])  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, loader: Any, patch: Callable[[Any], None]) -> None:
        self._loader = loader
        self._patch = patch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._patch(module)


def _is_standard(spec: ModuleSpec) -> bool:
    library, origin = (sys.modules["os"].__file__ or "").rpartition("/")[0], spec.origin or ""
    return origin == "frozen" or origin.startswith(f"{library}/{spec.name.replace('.', '/')}.")


_FINDER = _Finder()
