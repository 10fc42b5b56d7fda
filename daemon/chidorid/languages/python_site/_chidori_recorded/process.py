"""What one process knows of its run: the latest instant, the seed, and whether the calling code is replayed."""

from __future__ import annotations

import _thread
import mmap
import os
import sys
import time
from binascii import crc32

from .clock import Clock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

_real_time_ns = time.time_ns
_TEST_RUNNERS = (
    "pytest",
    "py.test",
    "unittest",
    "doctest",
    "nose2",
    "nosetests",
    "trial",
    "tox",
    "nox",
    "coverage",
    "tests.py",
)
# A shell is waiting on the clock if it starts one command this often between two outcomes, over at least this time.
_WAITING_STARTS = 3
_WAITING_NS = 10**9
_STAMP_BYTES = 20


def runs_tests(argv: Sequence[str], interpreter_argv: Sequence[str]) -> bool:
    """Whether this command line runs a test suite. Tests measure time, and must pass or fail as they do anywhere."""
    name = os.path.basename(argv[0]) if argv else ""
    if name == "-m":  # While Python starts, `argv` lacks the module's name.
        name = (interpreter_argv or _command_line())[-len(argv)]
        name = name[2:] if name.startswith("-m") else name
    is_test_file = name.endswith("_test.py") or (name.startswith("test_") and name.endswith(".py"))
    is_test_command = name in ("manage.py", "setup.py", "django", "django-admin") and "test" in argv
    return name in _TEST_RUNNERS or is_test_file or is_test_command


def _command_line() -> list[str]:
    try:
        with open("/proc/self/cmdline", "rb") as file:
            return os.fsdecode(file.read()).split("\0")[:-1]
    except OSError:
        return sys.argv


class _Thread(_thread._local):
    """A daemon thread does background work at its own pace, so it gets a clock that moves no other thread's."""

    def __init__(self) -> None:
        threading = sys.modules.get("threading")
        thread = getattr(threading, "_active", {}).get(_thread.get_ident())
        is_background = thread is not None and thread.daemon and not thread.name.startswith("chidori")
        self.own_clock = Clock() if is_background else None


class Process:
    """Follows the run's clock file, which the daemon rewrites before each reply of the gateway.

    Once an SDK has opened the run, only that SDK knows which code is inside a step. So its process takes the outcomes
    from it, and all other processes of the run turn to the real clock and to real randomness.
    """

    def __init__(self, clock_file: str) -> None:
        with open(clock_file, "rb") as file:
            self._file = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.seed = ""
        self._seen = b""
        self._seq = 0
        self._instant_ms = 0  # It stays 0 if the run has the real clock.
        self._file_seed = ""
        self._has_sdk = False
        self._is_in_step: Callable[[], bool] | None = None
        self._clock = Clock()
        self._thread = _Thread()
        self._forks = 0
        self._read_file(self._file[:])
        self.name = self._claim_name(os.path.dirname(clock_file))  # No other process of the run has this name.
        # A command that an agent runs may be a benchmark, whose figures the model must be able to trust.
        if self._seq and "CHIDORI_CLOCK_NESTED" in os.environ and (clock := self.clock()):
            clock.run_in_steps()
        os.environ["CHIDORI_CLOCK_NESTED"] = "1"
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    # What the SDK calls.

    def attach(self, is_in_step: Callable[[], bool]) -> None:
        self._is_in_step = is_in_step

    def outcome_received(self, at_ms: int, seed: str = "") -> None:
        if at_ms > self._instant_ms:
            self._instant_ms = at_ms
        if seed:
            self._read_file(self._file[:])  # A seed in the file is an earlier one.
            self.seed = seed

    # What the replaced functions call.

    def is_replayed(self) -> bool:
        """Whether a replay would run the calling code again."""
        if (content := self._file[:]) != self._seen:
            self._read_file(content)
        return not (self._is_in_step() if self._is_in_step else self._has_sdk)

    def clock(self) -> Clock | None:
        """Return the clock of the calling code, or None if that has the real one."""
        if not self.is_replayed() or not self._instant_ms:
            return None
        clock = self._clock
        clock.follow(self._instant_ms * 10**6)
        if own := self._thread.own_clock:
            own.follow(self._instant_ms * 10**6)
            own.reach(clock.now)
        return own or clock

    @property
    def is_in_background(self) -> bool:
        return self._thread.own_clock is not None

    @property
    def has_steps(self) -> bool:
        return self._has_sdk

    def _read_file(self, content: bytes) -> None:
        while content != (again := self._file[:]):  # The daemon was writing.
            content = again
        seq, at_ms, seed, has_sdk = content.decode().split()
        self._seq, self._has_sdk = int(seq), has_sdk == "1"
        self._instant_ms = max(self._instant_ms, int(at_ms))
        if seed != self._file_seed:
            self.seed = self._file_seed = seed
        self._seen = content

    def _claim_name(self, folder: str) -> str:
        """Name the process by the latest outcome, its command, and how many like it have started since that outcome."""
        # Folders are left out, and so is the whole command of the agent's own file, since `verify` may change them.
        is_agents_file = bool(sys.argv) and sys.argv[0].endswith("/standalone/python_runner.py")
        command = f"{self._seq} python {[] if is_agents_file else [os.path.basename(each) for each in sys.argv]!a}"
        file_name = f"{crc32(command.encode()):08x}"
        for place in (f"{folder}/processes", f"/dev/shm/{os.path.basename(folder)}"):
            try:
                os.makedirs(place, exist_ok=True)
                starts, since_first_ns = _count_start(f"{place}/{file_name}")
            except (OSError, ValueError):
                continue
            if self._instant_ms and starts >= _WAITING_STARTS and since_first_ns >= _WAITING_NS:
                self._clock.reach(self._instant_ms * 10**6 + since_first_ns)
            return f"{command} {starts}"
        return os.urandom(16).hex()

    def _before_fork(self) -> None:
        self._forks += 1

    def _after_fork(self) -> None:
        self.name, self._forks, self._is_in_step = f"{self.name}/{self._forks}", 0, None


def _count_start(path: str) -> tuple[int, int]:
    """Append the time to a file. Returns how many times it then has, and how long ago the first was."""
    descriptor, now = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), _real_time_ns()
    try:
        os.write(descriptor, b"%*d" % (_STAMP_BYTES, now))
        return os.lseek(descriptor, 0, os.SEEK_CUR) // _STAMP_BYTES, now - int(os.pread(descriptor, _STAMP_BYTES, 0))
    finally:
        os.close(descriptor)
