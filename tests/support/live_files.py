"""Reading folders that a running daemon changes meanwhile. `Path.rglob` raises if a folder vanishes under it."""

import os
from contextlib import suppress
from pathlib import Path


def files_under(*roots):
    """Yield the path of each regular file under these folders. A file may be gone by the time that it is opened."""
    for root in roots:
        for folder, _, names in os.walk(root):
            yield from filter(Path.is_file, (Path(folder, name) for name in names))


def contents_under(*roots):
    """Return the bytes of each regular file under these folders, by path, leaving out files that vanish."""
    contents = {}
    for path in files_under(*roots):
        with suppress(FileNotFoundError):
            contents[path] = path.read_bytes()
    return contents


def files_with(text, *roots):
    """Return the files under these folders that contain this text or these bytes. The folders must not be empty."""
    contents = contents_under(*roots)
    assert contents, f"there is no file to search under {roots}"
    wanted = text.encode() if isinstance(text, str) else text
    return [path for path, content in contents.items() if wanted in content]
