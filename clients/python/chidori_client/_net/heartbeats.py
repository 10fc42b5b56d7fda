"""Renews leases from a thread of their own, so that a blocked event loop does not lose them."""

import math
import threading
import time
from contextlib import suppress

import grpc

from chidori_client._net import channels
from chidori_proto.v1.host_call_pb2 import HeartbeatRequest
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub


class Heartbeats:
    """Renews all of a client's leases with one request, three times within their time to live."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._ttl_s = math.inf
        self._fresh_until: dict[str, float] = {}
        self._lock = threading.Lock()
        self._is_stopping = False
        self._wake = threading.Event()
        self._thread: threading.Thread | None = None

    def keep(self, token: str, ttl_ms: int, renewed_at: float) -> None:
        """Start renewing a lease. `renewed_at` is a `time.monotonic()` from before the daemon last renewed it."""
        earlier_ttl_s, self._ttl_s = self._ttl_s, ttl_ms / 1000
        if self._thread and self._ttl_s < earlier_ttl_s:  # The thread may be asleep for longer than this lease lasts.
            self._wake.set()
        with self._lock:
            self._fresh_until[token] = renewed_at + self._ttl_s
        if self._thread is None:
            self._thread = threading.Thread(target=self._beat, name="chidori-heartbeats", daemon=True)
            self._thread.start()

    def drop(self, token: str) -> None:
        with self._lock:
            self._fresh_until.pop(token, None)

    def is_fresh(self, token: str) -> bool:
        """Return False if the lease has gone unrenewed for so long that it may have expired."""
        return time.monotonic() < self._fresh_until.get(token, math.inf)

    def stop(self) -> None:
        self._is_stopping = True
        self._wake.set()

    def _beat(self) -> None:
        with channels.blocking(self._address) as channel:
            stub = HostCallStub(channel)
            while not self._is_stopping:
                self._wake.wait(self._ttl_s / 3)
                self._wake.clear()
                with self._lock:
                    tokens, sent_at = list(self._fresh_until), time.monotonic()
                if tokens and not self._is_stopping:
                    with suppress(grpc.RpcError):  # The stream notices a lost daemon, and reconnects.
                        lost = stub.Heartbeat(HeartbeatRequest(tokens=tokens), timeout=self._ttl_s).lost
                        self._renew(set(tokens) - set(lost), sent_at)

    def _renew(self, tokens: set[str], sent_at: float) -> None:
        with self._lock:
            for token in tokens & self._fresh_until.keys():
                self._fresh_until[token] = sent_at + self._ttl_s
