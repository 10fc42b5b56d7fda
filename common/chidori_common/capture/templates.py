"""The template files that code names, in any language, and those that they include."""

import re
from collections.abc import Iterator
from glob import escape
from pathlib import Path

ENDINGS = (".j2", ".jinja", ".jinja2")

_IN_CALL = re.compile(rb"""[tT]emplate\(\s*(?:ctx,\s*|Path\()?["'`]([^"'`\n\0{]{1,200})["'`]""")
_BY_ENDING = re.compile(rb"""["'`]([^"'`\n\0{]{1,200}\.(?:j2|jinja2?))["'`]""")
INCLUDED = re.compile(r"""\{%[-+]?\s*(?:include|extends|import|from)\s+["']([^"'\n\0]{1,200})["']""")


def local_files(path: Path, content: bytes, entry: Path, root: Path) -> Iterator[Path]:
    names = {name.decode(errors="replace") for pattern in (_IN_CALL, _BY_ENDING) for name in pattern.findall(content)}
    for name in names | set(INCLUDED.findall(content.decode(errors="replace"))):
        found = [file for folder in {path.parent, entry.parent, root} if (file := folder / name).is_file()]
        if not found and name.endswith(ENDINGS) and not name.startswith(("/", "..")):  # Its path may be put together.
            found = [file for depth in ("*", "*/*") for file in path.parent.glob(f"{depth}/{escape(name)}")]
        yield from (file.resolve() for file in found)
