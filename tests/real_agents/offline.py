"""Keeps a script that runs an agent outside our sandbox from reaching anything but its own servers."""

import os
import sys

_MARK = "IN_OWN_NETWORK"


def go_offline(*mounts: str) -> None:
    """Start this script again with a network of its own, unless it has one. All that it starts will end with it."""
    if _MARK not in os.environ:
        namespaces = ["--unshare-net", "--unshare-pid", "--die-with-parent", "--setenv", _MARK, "1"]
        files = ["--dev-bind", "/", "/", "--proc", "/proc", *mounts]
        os.execvp("bwrap", ["bwrap", *namespaces, *files, sys.executable, *sys.argv])
