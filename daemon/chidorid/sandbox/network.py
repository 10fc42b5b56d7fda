"""The network of a bubblewrap sandbox, in which every connection leads to the daemon's proxy.

The sandbox monitor joins the sandbox's network namespace, and plays the rest of the world there. Its resolver gives
each name a made-up address. seccomp tells it of each `connect`, so that it can listen at that address and port just in
time. It then passes the connection to the proxy with an HTTP `CONNECT`. So a program needs no proxy settings.

Nothing here keeps a program in: the namespace has no way out, and the daemon decides what becomes of a connection.
Like the monitor, this module imports only the standard library, and little of that.
"""

import _socket
import _thread
import ctypes
import errno
import fcntl
import os
import select
import struct
import time
import zlib

# From linux/seccomp.h, linux/sockios.h, linux/nsfs.h and linux/rtnetlink.h.
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_REQUEST = struct.Struct("=QI4xi12x6Q")  # id, thread, system call, arguments
_RESPONSE = struct.Struct("=QqiI")  # id, result, minus errno, flags
_NAMESPACE_OF_SOCKET, _OWNER_OF_NAMESPACE = 0x894C, 0xB701
_NEW_ADDRESS, _NEW_ROUTE, _CREATE_AND_ACKNOWLEDGE = 20, 24, 0x405
_LOOPBACK_DEVICE = 1

# Made-up addresses come from 198.18.0.0/15, which is set aside for tests of networks. The first is the sandbox's own.
_FIRST_ADDRESS, _ADDRESSES = 0xC6120001, 2**17 - 2
_OWN_ADDRESS = "198.18.0.1"
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"
_DNS_PORT = 53
_LISTENS_FOR_S = 10  # A listener is closed once it is not needed, since the program may want its port.
_DAEMON_RETURNS_WITHIN_S = 30
LOOKUP = ("resolver.invalid", _DNS_PORT)  # A refused name lookup is reported as a connection to this address.
_ACCEPTED = b"HTTP/1.1 200"


def join(inside: _socket.socket) -> None:
    """Enter the network namespace of this socket, and make every IPv4 address a local one there.

    The process must have only one thread. It keeps its own view of files and processes.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    network = fcntl.ioctl(inside.fileno(), _NAMESPACE_OF_SOCKET)
    for namespace in (fcntl.ioctl(network, _OWNER_OF_NAMESPACE), network):
        if libc.setns(namespace, 0):
            raise OSError(ctypes.get_errno(), "setns")
        os.close(namespace)
    # The C library looks up no IPv4 address unless the host has one besides loopback.
    address = struct.pack("BBBBI", _socket.AF_INET, 32, 0, 0, _LOOPBACK_DEVICE)
    _configure(_NEW_ADDRESS, address + struct.pack("HH4s", 8, 2, _socket.inet_aton(_OWN_ADDRESS)))
    # This is `ip route add local default dev lo table local`.
    route = struct.pack("BBBBBBBBI", _socket.AF_INET, 0, 0, 0, 255, 3, 254, 2, 0)
    _configure(_NEW_ROUTE, route + struct.pack("HHI", 8, 4, _LOOPBACK_DEVICE))


def _configure(kind: int, message: bytes) -> None:
    kernel = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW)
    kernel.sendto(struct.pack("IHHII", 16 + len(message), kind, _CREATE_AND_ACKNOWLEDGE, 1, 0) + message, (0, 0))
    (code,) = struct.unpack_from("i", kernel.recv(4096), 16)
    kernel.close()
    if code:
        raise OSError(-code, os.strerror(-code))


class Resolver:
    """A DNS server that gives every name an address of its own. It asks nobody, so no name leaves the machine."""

    def __init__(self) -> None:
        self.names: dict[str, str] = {}  # These are by address.
        # The sandbox has no /etc/resolv.conf, so resolvers turn to this address.
        self._socket = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", _DNS_PORT))

    def serve(self) -> None:
        while True:
            query, sender = self._socket.recvfrom(512)
            try:
                self._socket.sendto(self._answer(query), sender)
            except (IndexError, UnicodeError, OSError):  # It was no query.
                continue

    def _answer(self, query: bytes) -> bytes:
        labels, at = [], 12
        while length := query[at]:
            labels.append(query[at + 1 : at + 1 + length].decode("ascii").lower())
            at += 1 + length
        question, answer = query[12 : at + 5], b""
        is_name = all(label.replace("-", "a").replace("_", "a").isalnum() for label in labels)
        if labels and is_name and question.endswith(b"\0\1\0\1"):  # Only IPv4 addresses are given out.
            answer = struct.pack("!HHHIH4s", 0xC00C, 1, 1, 3600, 4, _socket.inet_aton(self._address(".".join(labels))))
        return query[:2] + struct.pack("!HHHHH", 0x8580, 1, bool(answer), 0, 0) + question + answer

    def _address(self, name: str) -> str:
        """Derive the address from the name, so that a replay sees the same one."""
        if name in (_socket.gethostname().lower(), "localhost") or name.endswith(".localhost"):
            return "127.0.0.1"
        start = zlib.crc32(name.encode())
        for step in range(_ADDRESSES - 1):
            address = _socket.inet_ntoa((_FIRST_ADDRESS + 1 + (start + step) % (_ADDRESSES - 1)).to_bytes(4, "big"))
            if self.names.setdefault(address, name) == name:
                return address
        raise OSError(errno.ENOSPC, "every address is taken")


class Proxy:
    """The daemon's proxy, at its Unix socket. `authorization` tells it whose sandbox this is."""

    def __init__(self, path: str, authorization: str) -> None:
        self._path = path
        self._authorization = authorization

    def ask(self, method: str, host: str, port: int) -> _socket.socket | None:
        """Send a request about this address, and return the connection if the daemon agrees."""
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        daemon, answer = self._connect(), b""
        try:
            daemon.sendall(f"{method} {target} HTTP/1.1\r\nProxy-Authorization: {self._authorization}\r\n\r\n".encode())
            # The server may speak first, so nothing past the end of the head may be read here.
            while not answer.endswith(b"\r\n\r\n") and (byte := daemon.recv(1)):
                answer += byte
        except OSError:
            answer = b""
        if answer.startswith(_ACCEPTED):
            return daemon
        daemon.close()
        return None

    def _connect(self) -> _socket.socket:
        """Wait for a daemon that is restarting, since a program would take a refusal for the server's."""
        daemon, deadline = _socket.socket(_socket.AF_UNIX), time.monotonic() + _DAEMON_RETURNS_WITHIN_S
        while daemon.connect_ex(self._path) and time.monotonic() < deadline:
            time.sleep(0.1)
        return daemon


class Switchboard:
    """Listens wherever the program is about to connect, and passes those connections to the proxy.

    Loopback is the sandbox's own, except for the ports that the daemon opens to the host's.
    """

    def __init__(self, proxy: Proxy, resolver: Resolver, gateway_port: int) -> None:
        self._proxy = proxy
        self._resolver = resolver
        self._own_ports = {gateway_port, _DNS_PORT}
        self._lock = _thread.allocate_lock()
        self._needed_until: dict[tuple[str, int], float] = {}  # There is a listener for each of these.

    def serve(self, notifications: int) -> None:
        """Let each `connect` go on once it has a listener, until the program ends."""
        poll = select.poll()
        poll.register(notifications, select.POLLIN)
        while poll.poll()[0][1] & select.POLLIN:
            request = bytearray(_REQUEST.size)
            try:
                fcntl.ioctl(notifications, _RECEIVE, request)
            except FileNotFoundError:  # The caller was interrupted, or has ended.
                continue
            request_id, thread, _, _, pointer, *_ = _REQUEST.unpack(request)
            address = address_at(thread, pointer)
            if address is None or not self._is_new(*address):
                resume(notifications, request_id)
            else:  # The daemon may have to be asked, which must not hold up other connections.
                _thread.start_new_thread(self._prepare, (notifications, request_id, *address))

    def _is_new(self, host: str, port: int) -> bool:
        with self._lock:
            if (host, port) in self._needed_until:
                self._needed_until[host, port] = time.monotonic() + _LISTENS_FOR_S
                return False
        return port != 0 and not (is_local(host) and port in self._own_ports)

    def _prepare(self, notifications: int, request_id: int, host: str, port: int) -> None:
        listener, error = None, 0
        try:
            if is_local(host) and not self._leads_to_host(host, port):
                self._own_ports.add(port)
            else:
                listener = self._listen(host, port)
        except OSError as problem:
            # Either the program listens on this port itself, or the address is one of IPv6, which has no route.
            if not is_local(host):
                self._proxy.ask("REFUSED", self._resolver.names.get(host, host), port)
                error = errno.ECONNREFUSED if problem.errno == errno.EADDRINUSE else errno.ENETUNREACH
        resume(notifications, request_id, error)
        if listener:
            self._accept(listener, host, port)

    def _leads_to_host(self, host: str, port: int) -> bool:
        with self._lock:
            if (host, port) in self._needed_until:
                return True
            try:
                _bound(host, port).close()
            except OSError:  # The program's own server has the port.
                return False
        return self._proxy.ask("PROBE", host, port) is not None

    def _listen(self, host: str, port: int) -> _socket.socket | None:
        """Return a new listener, or None if another connection has just made one."""
        with self._lock:
            if (host, port) in self._needed_until:
                return None
            listener = _bound(host, port)
            listener.listen(1024)
            self._needed_until[host, port] = time.monotonic() + _LISTENS_FOR_S
        return listener

    def _accept(self, listener: _socket.socket, host: str, port: int) -> None:
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        while True:
            if poll.poll(_LISTENS_FOR_S * 1000):
                inside = _accepted(listener)
                _thread.start_new_thread(self._forward, (inside, self._resolver.names.get(host, host), port))
                continue
            with self._lock:
                if self._needed_until[host, port] < time.monotonic():
                    del self._needed_until[host, port]
                    listener.close()
                    return

    def _forward(self, inside: _socket.socket, host: str, port: int) -> None:
        if outside := self._proxy.ask("CONNECT", host, port):
            _thread.start_new_thread(_copy, (outside, inside))
            _copy(inside, outside)


class Refusals:
    """Reports the connections that Landlock refuses, which are all but those to the daemon's `port`."""

    def __init__(self, proxy: Proxy, port: int) -> None:
        self._proxy = proxy
        self._port = port
        self._reported: set[tuple[str, int]] = set()

    def answer(self, notifications: int, request_id: int, thread: int, call: str, pointer: int) -> None:
        """Answer a `connect`, or the `socket` call of a resolver."""
        address = address_at(thread, pointer) if call == "connect" else LOOKUP
        if address and address[1] != self._port and address not in self._reported:
            self._reported.add(address)
            self._proxy.ask("BLOCKED", *address)
        resume(notifications, request_id, 0 if call == "connect" else errno.EPERM)


def serve_gateway(listener: _socket.socket, path: str) -> None:
    """Pass each connection to the daemon's port in the sandbox on to the daemon's Unix socket, as it is."""
    while True:
        _thread.start_new_thread(_forward_to, (_accepted(listener), path))


def _forward_to(inside: _socket.socket, path: str) -> None:
    outside = _socket.socket(_socket.AF_UNIX)
    if not outside.connect_ex(path):
        _thread.start_new_thread(_copy, (outside, inside))
        _copy(inside, outside)


def _accepted(listener: _socket.socket) -> _socket.socket:
    while True:
        try:
            inside = _socket.socket(fileno=listener._accept()[0])  # type: ignore[attr-defined]
        except OSError:  # There are too many open connections.
            time.sleep(0.1)
        else:
            inside.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
            return inside


def address_at(thread: int, pointer: int) -> tuple[str, int] | None:
    """Read a socket address from a thread's memory."""
    try:
        with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
            data = os.pread(memory.fileno(), 24, pointer)
        family, port = struct.unpack_from("H", data)[0], struct.unpack_from("!H", data, 2)[0]
        if family == _socket.AF_INET6 and not data.startswith(_MAPPED_IPV4, 8):
            return _socket.inet_ntop(family, data[8:24]), port
        if family in (_socket.AF_INET, _socket.AF_INET6):
            return _socket.inet_ntoa(data[4:8] if family == _socket.AF_INET else data[20:24]), port
    except (OSError, OverflowError, ValueError, struct.error):  # The kernel reports a bad address to the caller.
        pass
    return None


def resume(notifications: int, request_id: int, error: int = 0) -> None:
    """Let a `connect` go on, or have it fail with `error`."""
    try:  # noqa: SIM105 (contextlib is slow to import)
        fcntl.ioctl(notifications, _SEND, _RESPONSE.pack(request_id, 0, -error, 0 if error else _CONTINUE))
    except FileNotFoundError:
        pass


def is_local(host: str) -> bool:
    return host.startswith("127.") or host in ("0.0.0.0", "::", "::1", _OWN_ADDRESS)


def _bound(host: str, port: int) -> _socket.socket:
    bound = _socket.socket(_socket.AF_INET6 if ":" in host else _socket.AF_INET)
    bound.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)
    bound.bind((host, port))
    return bound


def _copy(source: _socket.socket, sink: _socket.socket) -> None:
    """Copy one direction of a connection. The other stays open, since some protocols end a request in this way."""
    ending = _socket.SHUT_WR
    try:
        while data := source.recv(2**16):
            sink.sendall(data)
    except OSError:
        ending = _socket.SHUT_RDWR
    try:  # noqa: SIM105 (contextlib is slow to import)
        sink.shutdown(ending)
    except OSError:
        pass
