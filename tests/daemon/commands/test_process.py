"""A command's process, on the event loop that the daemon uses."""

import subprocess
import sys

import pytest

from support import toolchains

RUN_A_COMMAND = """
from pathlib import Path
import uvloop
from chidori_common.redaction.replacer import Replacer
from chidorid.commands import process
from chidorid.sandbox.commands import Invocation

async def main():
    outputs = [process.Output(Replacer({}), lambda text: None) for _ in range(2)]
    echo = Invocation(["/bin/sh", "-c", "echo hi"], {}, Path())
    print((await process.run(echo, b"", *outputs, folder=Path(), limit_bytes=2**20)).stdout)

uvloop.run(main())
"""


@pytest.mark.needs("strace")
def test_no_descriptor_is_closed_twice_since_another_thread_may_own_it_by_then(tmp_path):
    strace = (toolchains.path_of("strace"), "--failed-only", "--trace=close")
    ran = subprocess.run(
        [*strace, sys.executable, "-c", RUN_A_COMMAND], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert ran.stdout == "hi\n\n" and "EBADF" not in ran.stderr
