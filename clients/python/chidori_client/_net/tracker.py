"""Finds out which of several daemons to talk to, and notices when that changes."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum, auto
from functools import partial
from typing import Any

import grpc

# The health service is called with plain bytes. Its own package would force the newest gRPC on an agent's environment.
_CHECK = "/grpc.health.v1.Health/Check"
_SERVING = b"\x08\x01"

_CHECK_TIMEOUT_S = 1.0
_PAUSE_S = 1.0
_PAUSE_IN_OUTAGE_S = 0.1
_LONGEST_SILENCE_S = 5.0  # A daemon may just be busy, so it is not left for a mere standby any sooner.


class Health(Enum):
    ACTIVE = auto()
    STANDBY = auto()
    SILENT = auto()
    DOWN = auto()


def choose(current: str, found: Mapping[str, Health], silent_s: float) -> str:
    """Return the active daemon's address, or else that of a standby, which forwards. A tie goes to `current`."""
    may_be_busy = found.get(current) is Health.SILENT and silent_s < _LONGEST_SILENCE_S
    for wanted in (Health.ACTIVE,) if may_be_busy else (Health.ACTIVE, Health.STANDBY):
        if addresses := [address for address, health in found.items() if health is wanted]:
            return current if current in addresses else addresses[0]
    return current


class Tracker:
    """Checks the health of each daemon, on a thread, for as long as anyone is subscribed.

    Keepalives would not do, since a daemon that has halted for lack of its lease still answers them.
    """

    def __init__(self, addresses: Sequence[str], open_channel: Callable[[str], grpc.Channel]) -> None:
        self.current = addresses[0]
        self._addresses = addresses
        self._open_channel = open_channel
        self._subscribers: set[Callable[[], None]] = set()
        self._is_running = False
        self._checked_at = self._answered_at = -math.inf
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """See to it that `current` is a recent choice. This may block for a second."""
        with self._lock:
            if not self._is_running and time.monotonic() - self._checked_at > _PAUSE_S:
                with self._stubs() as stubs:
                    self._check(stubs)

    def subscribe(self, on_change: Callable[[], None]) -> None:
        """`on_change` is called on the tracker's thread."""
        with self._lock:
            self._subscribers.add(on_change)
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name="chidori-tracker", daemon=True).start()

    def unsubscribe(self, on_change: Callable[[], None]) -> None:
        with self._lock:
            self._subscribers.discard(on_change)

    def _run(self) -> None:
        with suppress(RuntimeError), self._stubs() as stubs:  # gRPC cannot start its threads once Python is exiting.
            while True:
                before = self.current
                has_answered = self._check(stubs)
                with self._lock:
                    subscribers = list(self._subscribers)
                    if not subscribers:
                        self._is_running = False
                        return
                if self.current != before:
                    for on_change in subscribers:
                        on_change()
                time.sleep(_PAUSE_S if has_answered else _PAUSE_IN_OUTAGE_S)

    @contextmanager
    def _stubs(self) -> Iterator[dict[str, Any]]:
        with ExitStack() as stack:
            channels = {each: stack.enter_context(self._open_channel(each)) for each in self._addresses}
            yield {each: channel.unary_unary(_CHECK) for each, channel in channels.items()}

    def _check(self, stubs: Mapping[str, Any]) -> bool:
        """Ask all the daemons at once, and choose. Return whether the chosen one has answered."""
        answers: queue.SimpleQueue[tuple[str, Health]] = queue.SimpleQueue()

        def note(address: str, call: Any) -> None:
            answers.put((address, _health_of(call)))

        for address, stub in stubs.items():
            call = stub.future(b"", timeout=_CHECK_TIMEOUT_S)
            call.add_done_callback(partial(note, address))
        # Two addresses may lead to one daemon, so an address that is in use is not left before it has had its say.
        is_in_use, found = time.monotonic() - self._answered_at < _LONGEST_SILENCE_S, dict[str, Health]()
        for _ in stubs:
            address, found[address] = answers.get()
            if Health.ACTIVE in found.values() and (self.current in found or not is_in_use):
                break
        self._checked_at = time.monotonic()
        self.current = choose(self.current, found, self._checked_at - self._answered_at)
        if has_answered := found[self.current] in (Health.ACTIVE, Health.STANDBY):
            self._answered_at = self._checked_at
        return has_answered


def _health_of(call: Any) -> Health:
    if call.code() is grpc.StatusCode.OK:
        return Health.ACTIVE if call.result() == _SERVING else Health.STANDBY
    return Health.SILENT if call.code() is grpc.StatusCode.DEADLINE_EXCEEDED else Health.DOWN
