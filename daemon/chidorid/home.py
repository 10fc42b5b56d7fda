"""The daemon's home folder, which holds its store, its sockets and its caches."""

import base64
import fcntl
import hashlib
import os
import secrets
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from chidori_journal.errors import ChidoriError, Invalid
from chidori_proto.discovery import LOCK_FILE, OPERATOR_TOKEN_FILE, Announcement

_MAX_SOCKET_PATH_BYTES = 100  # Linux allows 107 and macOS 103.


class HomeLocked(ChidoriError):
    """Another daemon is already using the home folder."""


class Home:
    """The paths in a home folder. Only the daemon that holds its lock may change what is there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.store = path / "store"
        self.replica = path / "replica"
        self.sources = path / "sources"
        self.output = path / "output"
        self.restored = path / "store.restored"
        self.compaction_request = path / "compact"
        self.cache = path / "cache"
        self.cached_output = self.cache / "output"  # With a shared store, this takes the place of `output`.
        self.term = path / "term"
        self.scratch = path / "scratch"
        self.authority = path / "authority.key"
        self.certificates = path / "certificates"
        self.log = path / "daemon.log"  # A client that starts the daemon sends its log here.
        self.copies = path / "copies"
        self._socket = _socket_path(path)

    def lock(self) -> None:
        """Create the folder and lock it until this process ends, or raise `HomeLocked`.

        Neither LMDB nor gRPC would stop a second daemon by itself.
        """
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.take_lock()
        for folder in (self.sources, self.output, self.cache, self.scratch):
            folder.mkdir(mode=0o700, exist_ok=True)

    def take_lock(self) -> None:
        """Keep daemons out of the folder until this process ends, or raise `HomeLocked`."""
        descriptor = os.open(self.path / LOCK_FILE, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            other = Announcement.read(self.path)
            raise HomeLocked(
                f"another chidorid{f' (pid {other.pid})' if other else ''} is using {self.path}; "
                "stop it with `chidorictl daemon stop`, or choose another folder with --home"
            ) from None

    def is_locked(self) -> bool:
        with suppress(FileNotFoundError), (self.path / LOCK_FILE).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    @property
    def socket_folder(self) -> Path:
        return self._socket.parent

    @property
    def gateway_socket(self) -> Path:
        """The gateway's Unix socket. A sandboxed agent has its own loopback, so it cannot reach the TCP port."""
        return self._socket.with_name("gateway")

    def operator_token(self) -> str:
        """Return the operator's token, creating it if need be. Whoever can read its file is the operator."""
        return self._secret_in(OPERATOR_TOKEN_FILE, f"chidori_{secrets.token_hex(24)}")

    def webhook_secret(self) -> str:
        """Return the secret that signs notifications by default, creating it if need be."""
        return self._secret_in("webhook.secret", new_webhook_secret())

    def _secret_in(self, file_name: str, new_secret: str) -> str:
        with open(self.path / file_name, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if not file.tell():
                file.write(f"{new_secret}\n")
            file.seek(0)
            return file.read().strip()

    def open_socket_folder(self) -> str:
        """Create the socket's private folder, and return the socket's address.

        The address is the same after a restart, so agents that outlive the daemon can reconnect.
        """
        self._socket.parent.mkdir(mode=0o700, exist_ok=True)
        found = self._socket.parent.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise Invalid(f"{self._socket.parent} must be a folder that only you can open; remove it and start again")
        return f"unix://{self._socket}"

    def remove_sockets(self, *, keep_folder: bool) -> None:
        self._socket.unlink(missing_ok=True)
        self.gateway_socket.unlink(missing_ok=True)
        if not keep_folder:
            shutil.rmtree(self._socket.parent, ignore_errors=True)


def _socket_path(home: Path) -> Path:
    path = home / "socket" / "chidorid.sock"
    # gRPC reads an address as a URL, in which some characters mean something else.
    if len(bytes(path)) <= _MAX_SOCKET_PATH_BYTES and path.as_uri() == f"file://{path}":
        return path
    return Path(f"/tmp/chidorid-{os.getuid()}-{hashlib.sha256(bytes(home)).hexdigest()[:16]}", path.name)


def new_webhook_secret() -> str:
    return f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
