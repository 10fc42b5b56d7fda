"""Recognises the files that hold keys or passwords, so that they stay out of a run's source and workspace."""

from pathlib import Path

from chidori_common.capture import rules


def is_key_folder(name: str) -> bool:
    return name in rules.KEY_FOLDERS


def is_key_file(path: Path) -> bool:
    """Return whether the file is named like a key file, or else has a private key near its start."""
    if rules.KEY_FILE_NAME.search(path.name) or rules.KEY_FILE_PATH.search(path.as_posix()):
        return True
    if rules.CODE_OR_PROSE_NAME.search(path.name):
        return False
    try:
        with path.open("rb") as file:
            return bool(rules.PRIVATE_KEY.search(file.read(rules.KEY_SEARCH_BYTES).decode("latin-1")))
    except OSError:  # The caller reports this when it reads the file.
        return False
