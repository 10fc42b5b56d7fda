"""Gives a process the standard input that was piped to its run. Each process of the run reads it from the start."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from typing import IO

import orjson

from chidori_common import command_runs
from chidorid.redaction.vault import Vault
from chidorid.sandbox import confine


def opened(stored_input: bytes, vault: Vault) -> IO[bytes]:
    """Return a file to read, which is empty unless the run's input holds standard input. The caller closes it."""
    data = command_runs.stdin_in(orjson.loads(vault.reveal(stored_input))) if b'"$stdin' in stored_input else b""
    if not data:
        return open(os.devnull, "rb")
    # The data may hold a secret, so it stays in memory where the system allows that.
    with open(confine.memory_file(), "w+b") if sys.platform == "linux" else tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        # Some programs can wait only on a pipe. A process of its own fills that, so that a crash of the daemon
        # cannot pass for the end of the input. It ends when it has written all, or when the reader has gone.
        writer = subprocess.Popen(
            [shutil.which("cat") or "/bin/cat"],
            stdin=file,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env={},
            start_new_session=True,
        )
    threading.Thread(target=writer.wait, name="standard input", daemon=True).start()
    assert writer.stdout
    return writer.stdout
