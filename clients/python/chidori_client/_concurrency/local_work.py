"""Keeps track of what a run has started outside its tasks: threads, pool jobs, sockets and processes."""

import threading
from concurrent.futures import Future
from typing import Any
from weakref import WeakSet


class LocalWork:
    """A run's work outside its tasks, any of which could wake a task that waits on a queue or an event.

    Any thread may add to it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: WeakSet[threading.Thread] = WeakSet()
        self._jobs: set[Future[Any]] = set()
        self._endpoints: list[Any] = []  # transports and servers
        self._readers: set[int] = set()

    def add_thread(self, thread: threading.Thread) -> None:
        with self._lock:
            self._threads.add(thread)

    def add_job(self, job: Future[Any]) -> None:
        self._jobs.add(job)
        job.add_done_callback(self._jobs.discard)

    def add_endpoint(self, endpoint: Any) -> None:
        self._endpoints = [*filter(_is_open, self._endpoints), endpoint]

    def add_reader(self, descriptor: int) -> None:
        self._readers.add(descriptor)

    def remove_reader(self, descriptor: int) -> None:
        self._readers.discard(descriptor)

    @property
    def has_pool_jobs(self) -> bool:
        return bool(self._jobs)

    def could_wake_a_task(self) -> bool:
        with self._lock:
            has_threads = any(thread.is_alive() for thread in self._threads)
        return has_threads or bool(self._jobs or self._readers) or any(map(_is_active, self._endpoints))


def _is_open(endpoint: Any) -> bool:
    return bool(endpoint.sockets) if hasattr(endpoint, "is_serving") else not endpoint.is_closing()


def _is_active(endpoint: Any) -> bool:
    """Return whether an endpoint could wake a task. A connection that rests in a client's pool is not reading."""
    if not _is_open(endpoint):
        return False
    try:
        return bool(endpoint.is_reading() or endpoint.get_write_buffer_size())
    except (AttributeError, NotImplementedError):  # It is a server, a process or a pipe.
        return True
