"""Brings the daemon's gateway to this host's loopback, wherever the daemon is."""

import queue
import socket
import socketserver
import threading
import time
from contextlib import suppress

import grpc

from chidori_client._net import channels
from chidori_client._net.rpc_errors import is_daemon_lost
from chidori_proto.v1.tunnels_pb2 import TUNNEL_TARGET_GATEWAY, TunnelRequest
from chidori_proto.v1.tunnels_pb2_grpc import TunnelsStub

_PIECE_BYTES = 2**16
_RETRY_S = 0.1
_LONGEST_OUTAGE_S = 60


class GatewayTunnel(socketserver.ThreadingTCPServer):
    """Carries each connection to its port over gRPC, and so with the same TLS and the same failover.

    It uses threads of its own, since a provider's blocking client may hold up the agent's event loop. Like the gateway
    itself, the port is of no use without the token of a run.
    """

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, address: str, token: str) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.url = f"http://127.0.0.1:{self.socket.getsockname()[1]}"
        self._channel = channels.blocking(address, token)
        self._stub = TunnelsStub(self._channel)
        threading.Thread(target=self.serve_forever, name="chidori-gateway", daemon=True).start()

    def close(self) -> None:
        """This may block for half a second."""
        self.shutdown()
        self.server_close()
        self._channel.close()

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        deadline = time.monotonic() + _LONGEST_OUTAGE_S
        with suppress(OSError, ValueError):  # The client has hung up, or the channel has been closed.
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while not self._carry(request) and time.monotonic() < deadline:
                time.sleep(_RETRY_S)

    def _carry(self, client: socket.socket) -> bool:
        """Return False if no daemon has answered. Nothing has been read from the client then."""
        outgoing: queue.SimpleQueue[TunnelRequest | None] = queue.SimpleQueue()
        outgoing.put(TunnelRequest(target=TUNNEL_TARGET_GATEWAY))

        def read_client() -> None:
            with suppress(OSError):
                while data := client.recv(_PIECE_BYTES):
                    outgoing.put(TunnelRequest(data=data))
            outgoing.put(None)

        responses = self._stub.Tunnel(iter(outgoing.get, None))
        try:
            next(responses)
        except grpc.RpcError as error:
            outgoing.put(None)
            return not is_daemon_lost(error)
        threading.Thread(target=read_client, name="chidori-gateway", daemon=True).start()
        received_bytes = 0
        try:
            with suppress(grpc.RpcError):
                for response in responses:
                    client.sendall(response.data)
                    received_bytes += len(response.data)
                    outgoing.put(TunnelRequest(received_bytes=received_bytes))
        finally:
            responses.cancel()
            client.shutdown(socket.SHUT_RDWR)  # This wakes the thread that reads from the client.
        return True
