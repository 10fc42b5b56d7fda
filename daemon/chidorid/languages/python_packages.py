"""Which packages a Python agent imports."""

import sys
from functools import lru_cache
from pathlib import PurePosixPath

from chidori_common.capture.python_imports import top_level_names
from chidori_journal.model.sources import Source

_names_in = lru_cache(maxsize=1024)(top_level_names)


def imported_by(source: Source, python: str) -> frozenset[str]:
    """Return the top-level names that the source may import, apart from its own and the standard library's."""
    files = [name for name in source.contents if name.endswith(".py")]
    own = {part for name in files for part in PurePosixPath(name).with_suffix("").parts}
    imported = frozenset().union(*(_names_in(source.contents[name], python) for name in files))
    return imported - own - sys.stdlib_module_names
