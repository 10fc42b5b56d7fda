"""The network between the agents and the daemon."""

import socket
import struct
import threading
from collections import defaultdict
from contextlib import suppress


class Relay:
    """Forwards a Unix socket to the daemon's. It can hold up or drop the connections of one process."""

    def __init__(self, path, upstream):
        self._upstream = str(upstream)
        self._sockets = defaultdict(set)  # by the client's pid
        self._stalled = set()
        self._changed = threading.Condition()
        self._listener = socket.create_server(str(path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept, daemon=True).start()

    def stall(self, pid):
        with self._changed:
            self._stalled.add(pid)

    def release(self, pid):
        with self._changed:
            self._stalled.discard(pid)
            self._changed.notify_all()

    def drop(self, pid):
        """Close this process's connections. Any bytes that `stall` was holding are lost."""
        _hang_up(*self._sockets.pop(pid, ()))
        self.release(pid)

    def close(self):
        _hang_up(self._listener)
        self._listener.close()
        for pid in list(self._sockets):
            self.drop(pid)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept()[:1], daemon=True).start()

    def _carry(self, client):
        with client, socket.socket(socket.AF_UNIX) as daemon, suppress(OSError):
            pid, _, _ = struct.unpack("3i", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            daemon.connect(self._upstream)
            self._sockets[pid].update((client, daemon))
            back = threading.Thread(target=self._pump, args=(pid, daemon, client), daemon=True)
            back.start()
            self._pump(pid, client, daemon)
            back.join()

    def _pump(self, pid, source, sink):
        with suppress(OSError):
            while data := source.recv(2**16):
                with self._changed:
                    self._changed.wait_for(lambda: pid not in self._stalled)
                sink.sendall(data)
        _hang_up(source, sink)


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
