"""Finds the template files that code in any language names, and the templates that those include."""

import re
from collections.abc import Iterator
from glob import escape
from pathlib import Path

from chidori_common.capture import rules

# These search the file's bytes, so their limits on a name's length count bytes.
_NAMED_IN_CODE = [re.compile(each.pattern.encode()) for each in (rules.TEMPLATE_CALL, rules.TEMPLATE_NAME)]


def local_files(path: Path, content: bytes, entry: Path, root: Path) -> Iterator[Path]:
    """Yield each named template that exists beside the file at `path`, beside the entry, or in the root."""
    names = {name.decode(errors="replace") for pattern in _NAMED_IN_CODE for name in pattern.findall(content)}
    for name in names | set(rules.TEMPLATE_INCLUDE.findall(content.decode(errors="replace"))):
        found = [file for folder in {path.parent, entry.parent, root} if (file := folder / name).is_file()]
        if not found and name.endswith(rules.TEMPLATE_ENDINGS) and not name.startswith(("/", "..")):
            # The code may join this name to a folder, as in `PROMPTS / "a.j2"`. Look up to two folders down.
            found = [file for depth in ("*", "*/*") for file in path.parent.glob(f"{depth}/{escape(name)}")]
        yield from (file.resolve() for file in found)
