"""Changing the modes of files on behalf of an agent under Landlock.

Landlock does not govern `chmod`, and ordinary programs need it: git, tar and `shutil.copy`, for example. So seccomp
hands each such call to the sandbox monitor, which performs it if the file lies where the agent may write. The monitor
opens the file once, and both checks and changes that descriptor, so the agent cannot swap the path in between.
A command's calls that set a file's times are answered in the same way.

Like the monitor, this module imports only the standard library.
"""

import ctypes
import errno
import fcntl
import os
import select
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

CALLS = ("chmod", "fchmod", "fchmodat", "fchmodat2")
SET_TIMES = "utimensat"

# From linux/seccomp.h.
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_REQUEST = struct.Struct("=QI4xi12x6Q")  # id, thread, system call, arguments
_RESPONSE = struct.Struct("=QqiI")  # id, result, minus errno, flags

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_PATH_MAX = 4096
_TIMES = struct.Struct("4l")  # seconds and nanoseconds, of the last access and of the last modification


def serve(
    listener: int, names: Mapping[int, str], writable: Sequence[str], other: Callable[[int, int, int, str, int], None]
) -> None:
    """Answer the calls that arrive on a seccomp listener until the agent ends. `names` is by system call number.

    `other` answers any call that is not about files. It gets the listener, the call's id, its thread, its name and its
    second argument.
    """
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    while poll.poll()[0][1] & select.POLLIN:
        with suppress(FileNotFoundError):  # The caller was interrupted, or has ended.
            request = bytearray(_REQUEST.size)
            fcntl.ioctl(listener, _RECEIVE, request)
            request_id, thread, number, *arguments = _REQUEST.unpack(request)
            if names[number] not in (*CALLS, SET_TIMES):
                other(listener, request_id, thread, names[number], arguments[1])
                continue
            code = 0
            try:
                _perform(thread, names[number], arguments, writable)
            except OSError as error:
                code = error.errno or errno.EPERM
            except OverflowError:  # The path's address is not a valid one.
                code = errno.EFAULT
            fcntl.ioctl(listener, _SEND, _RESPONSE.pack(request_id, 0, -code, 0))


def _perform(thread: int, name: str, arguments: Sequence[int], writable: Sequence[str]) -> None:
    descriptor, wanted = _open_target(thread, name, arguments)
    link = f"/proc/self/fd/{descriptor}"
    try:
        path = os.readlink(link)
        is_writable = any(f"{path}/".startswith(f"{top}/") for top in writable)
        # The monitor of a daemon that runs as root could change any user's file, and the agent may not.
        if not is_writable or os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError(errno.EPERM, path)
        if name == SET_TIMES:
            _set_times(link, thread, wanted)
        else:
            os.chmod(link, wanted & 0o7777)
    finally:
        os.close(descriptor)


def _set_times(path: str, thread: int, address: int) -> None:
    """Set the times that a thread has at `address`, which is 0 for now. `os.utime` could not leave one as it is."""
    times = _read_memory(thread, address, _TIMES.size) if address else None
    if times is not None and len(times) < _TIMES.size:
        raise OSError(errno.EFAULT, path)
    if ctypes.CDLL(None, use_errno=True).utimensat(_AT_FDCWD, os.fsencode(path), times, 0):
        raise OSError(ctypes.get_errno(), path)


def _read_memory(thread: int, address: int, size: int) -> bytes:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, address)


def _open_target(thread: int, name: str, arguments: Sequence[int]) -> tuple[int, int]:
    """Open the file that a call names, as its thread would find it.

    Return the descriptor, and the wanted mode or the address of the wanted times.
    """
    process = f"/proc/{thread}"
    if name == "fchmod":
        return os.open(f"{process}/fd/{_as_int(arguments[0])}", os.O_PATH), arguments[1]
    folder, address, wanted = (_AT_FDCWD, *arguments[:2]) if name == "chmod" else arguments[:3]
    flags = arguments[3] if name in ("fchmodat2", SET_TIMES) else 0
    start = f"{process}/cwd" if _as_int(folder) == _AT_FDCWD else f"{process}/fd/{_as_int(folder)}"
    if name == SET_TIMES and not address:  # This is `futimens`, whose first argument is the file itself.
        return os.open(start, os.O_PATH), wanted
    path = os.fsdecode(_read_memory(thread, address, _PATH_MAX).partition(b"\0")[0])
    if not path:
        return os.open(start if flags & _AT_EMPTY_PATH else "", os.O_PATH), wanted
    if path.startswith("/proc/self/"):  # The C library's `lchmod` goes through such a path.
        path = process + path.removeprefix("/proc/self")
    no_follow = os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0
    return os.open(os.path.join(start, path), os.O_PATH | no_follow), wanted


def _as_int(register: int) -> int:
    """Read a C `int` from the low half of a register."""
    return ctypes.c_int(register).value
