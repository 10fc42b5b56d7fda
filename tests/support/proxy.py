"""A proxy on loopback that speaks HTTP and SOCKS5. Whatever host it is asked for, it connects to loopback."""

import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit


class _Connection(socketserver.StreamRequestHandler):
    rbufsize = 0  # What follows the handshake must stay in the socket.

    def handle(self):
        first = self.rfile.read(1)
        host, port, accepted, forwarded = self._socks() if first == b"\x05" else self._http(first)
        self.server.proxy.targets.append(f"{host}:{port}")
        if self.server.proxy.refuses:
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", port)) as far:
            self.wfile.write(accepted)
            far.sendall(forwarded)
            other = {far: self.connection, self.connection: far}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def _socks(self):
        read = self.rfile.read
        read(read(1)[0])
        self.wfile.write(b"\x05\x00")
        host = read(read(1)[0]).decode() if read(4)[3] == 3 else socket.inet_ntoa(read(4))
        return host, int.from_bytes(read(2)), b"\x05\x00\x00\x01" + bytes(6), b""

    def _http(self, head):
        while not head.endswith(b"\r\n\r\n") and (line := self.rfile.readline()):
            head += line
        method, target, _ = head.decode().split(" ", 2)
        if method == "CONNECT":
            url = urlsplit(f"//{target}")
            return url.hostname, url.port, b"HTTP/1.1 200 OK\r\n\r\n", b""
        url = urlsplit(target)
        return url.hostname, url.port, b"", head


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def handle_error(self, *_):  # A daemon that stops hangs up.
        pass


class Proxy:
    """Notes each `host:port` that it is asked for in `targets`. While `refuses` is true it answers with 403."""

    def __init__(self):
        self.targets, self.refuses = [], False
        self._server = _Server(("127.0.0.1", 0), _Connection)
        self._server.proxy = self
        self.address = f"127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
