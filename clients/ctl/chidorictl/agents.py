"""Reading an agent's files, and choosing the interpreter that will run them."""

import os
import subprocess
import sys
from pathlib import Path

from chidori_client import sources
from chidori_client.errors import ChidoriError
from chidori_proto.v1.common_pb2 import Source


def callers_python() -> str:
    """The active virtual environment's, or else this command's own."""
    if environment := os.environ.get("VIRTUAL_ENV"):
        return str(Path(environment, "bin", "python").absolute())
    return sys.executable


def read_source(entry: Path, python: str) -> Source:
    if not entry.is_file():
        raise ChidoriError(f"{entry} is {'a folder' if entry.is_dir() else 'missing'}; give the agent's file")
    if entry.suffix != ".py" or Path(python).parent == Path(sys.executable).parent:
        return sources.capture(entry, entry.parent)
    # Another interpreter may know newer syntax, and may not have the SDK.
    try:
        read = subprocess.run([python, "-P", "-m", sources.__name__, entry], capture_output=True, check=False)
    except OSError as error:
        raise ChidoriError(f"cannot run {python}: {error.strerror}; activate a working environment") from None
    if read.returncode == sources.EXIT_BAD_SOURCE:
        raise ChidoriError(read.stderr.decode(errors="replace").strip())
    if read.returncode:
        raise ChidoriError(
            f"{python} cannot load chidori_client, which needs Python 3.11 or later; "
            "install chidorid into that environment, or deactivate it"
        )
    return Source.FromString(read.stdout)
