"""Finds the local modules that a JavaScript or TypeScript file imports, by the patterns in `rules`."""

import os
from collections.abc import Iterator
from pathlib import Path

from chidori_common.capture import rules


def local_files(path: Path, content: bytes) -> list[Path]:
    """Return the existing files that `content` imports by a relative path, except those of installed packages."""
    found = []
    for specifier in rules.RELATIVE_IMPORT.findall(content.decode(errors="replace")):
        named = os.path.normpath(path.parent / specifier.partition("?")[0])
        file = next((Path(each) for each in _candidates(named) if os.path.isfile(each)), None)
        if file and "node_modules" not in Path(os.path.relpath(file, path.parent)).parts:
            found.append(file)
    return found


def _candidates(path: str) -> Iterator[str]:
    """Yield the files that an import of `path` may mean, in the order in which TypeScript and bundlers try them."""
    yield path
    for compiled, source in rules.COMPILED_FROM:
        if path.endswith(compiled):
            yield path.removesuffix(compiled) + source
    for stem in (path, f"{path}/index"):
        yield from (stem + ending for ending in rules.IMPLIED_ENDINGS)
