"""A private daemon for tests and for `chidorictl verify`."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from chidori_client._net.daemon import Daemon
from chidori_client._net.daemon_program import daemon_command
from chidori_client._settings import provider_variables


class ScratchDaemon(Daemon):
    """A daemon in a temporary folder, which does not outlive the process that starts it."""

    def __init__(self, *, with_keys: bool) -> None:
        """Start the daemon without waiting for it. Unless `with_keys` is set, it gets no provider's key."""
        super().__init__()
        daemon_command()  # If there is none, this fails before a folder is made.
        hidden = () if with_keys else provider_variables()
        env = {name: value for name, value in os.environ.items() if name not in hidden}
        if (self.home / "config.toml").is_file():  # The user's runners and limits apply here too.
            env.setdefault("CHIDORI_CONFIG", str(self.home / "config.toml"))
        self.home, self.named_address, self.named_token = Path(tempfile.mkdtemp(prefix="chidori-")), "", ""
        self._child = self._popen(env, ["--home", str(self.home), "--scratch"], subprocess.PIPE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()  # Its store is about to be deleted, so it needs no graceful stop.
        self._child.wait()
        if self._child.stdin:
            self._child.stdin.close()
        shutil.rmtree(self.home, ignore_errors=True)

    def address(self) -> str:
        return (self.find() or self._spawn_and_wait()).address

    def _spawn(self) -> "subprocess.Popen[bytes]":
        return self._child
