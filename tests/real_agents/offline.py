"""Keeps a script that runs an agent outside our sandbox from reaching anything but its own servers."""

import fcntl
import os
import socket
import struct
import sys

_MARK = "IN_OWN_NETWORK"
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1


def go_offline() -> None:
    """Start this script again with a network of its own, unless it has one. All that it starts will end with it."""
    if _MARK not in os.environ:
        # The daemon's bubblewrap would not work inside another, so this uses unshare.
        namespaces = ["--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        # A shell is the first process, since that one must reap the orphans.
        command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, *sys.argv]
        os.execvpe("unshare", ["unshare", *namespaces, *command], os.environ | {_MARK: "1"})
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _UP))
