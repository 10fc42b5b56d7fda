"""The local modules that a JavaScript or TypeScript file imports."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

ENDINGS = (".ts", ".tsx", ".mts", ".js", ".jsx", ".mjs", ".cjs")

# An import in a comment counts too: a file too many costs less than one that is missed.
_IMPORTED = re.compile(r"""\b(?:from|import|require)\s*(?:\(\s*)?(?:/\*.*?\*/\s*)?["'`](\.\.?(?:/[^"'`\n\0]*)?)["'`]""")


def local_files(path: Path, content: bytes) -> list[Path]:
    found = []
    for specifier in _IMPORTED.findall(content.decode(errors="replace")):
        named = os.path.normpath(path.parent / specifier.partition("?")[0])
        file = next((Path(each) for each in _candidates(named) if os.path.isfile(each)), None)
        if file and "node_modules" not in Path(os.path.relpath(file, path.parent)).parts:
            found.append(file)
    return found


def _candidates(path: str) -> Iterator[str]:
    """As TypeScript and bundlers read an import: `./a.js` may be `a.ts`, and the ending may be left out."""
    yield path
    yield re.sub(r"\.(m?)js(x?)$", r".\1ts\2", path)
    yield re.sub(r"\.js$", ".tsx", path)
    yield from (stem + ending for stem in (path, f"{path}/index") for ending in (*ENDINGS, ".json"))
