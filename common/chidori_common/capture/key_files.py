"""Recognises the files that hold keys or passwords, so that they stay out of a run's source and workspace."""

import os
from pathlib import Path

from chidori_common.capture import rules


def is_key_folder(name: str) -> bool:
    return name in rules.KEY_FOLDERS


def is_key_file(path: str | Path) -> bool:
    """Return whether the file is named like a key file, or else has a private key near its start."""
    name = os.path.basename(path)
    if rules.KEY_FILE_NAME.search(name) or rules.KEY_FILE_PATH.search(str(path)):
        return True
    if rules.CODE_OR_PROSE_NAME.search(name):
        return False
    try:
        with open(path, "rb") as file:
            head = file.read(rules.KEY_SEARCH_BYTES)
    except OSError:  # The caller reports this when it reads the file.
        return False
    # Every match of the pattern holds this word, and looking for the word is much faster.
    return b"KEY" in head and bool(rules.PRIVATE_KEY.search(head.decode("latin-1")))
