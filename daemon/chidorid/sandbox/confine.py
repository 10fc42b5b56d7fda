"""The last step before an agent's code: `python -I -S confine.py SPEC ARGV...` restricts itself, then executes ARGV.

SPEC is the descriptor of a file with the settings. This script runs inside the sandbox, where the daemon's packages may
not be visible, so it imports only the standard library.
"""

import _signal  # type: ignore[import-not-found]
import _socket  # `socket` takes ten times as long to import.
import ctypes
import errno
import marshal
import os
import resource
import stat
import struct
import sys

# These numbers are the same on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, _PR_SET_NO_NEW_PRIVS, _PR_CAPBSET_DROP = 22, 2, 38, 24

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_MAKE_DEVICES = 1 << 6 | 1 << 11
_BIND_TCP, _CONNECT_TCP = 1, 2
_ABSTRACT_SOCKETS_AND_SIGNALS = 3
_MFD_CLOEXEC = 1
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _call(function: str, *args: int | bytes | None) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args))
    return result


def landlock_abi() -> int:
    """Return the version of the kernel's Landlock interface, or 0 if it has none."""
    return max(0, _call("syscall", _CREATE_RULESET, None, 0, 1)) if sys.platform == "linux" else 0


def memory_file() -> int:
    """Return the descriptor of a new file in memory. Portable builds of Python lack `os.memfd_create`."""
    return _checked(_call("memfd_create", b"spec", _MFD_CLOEXEC))


def _landlock(read: list[str], listed: list[str], write: list[str], port: int) -> None:
    abi = landlock_abi()
    handled = (1 << {1: 13, 2: 14}.get(abi, 15)) - 1  # a bit for each file access right that this version restricts
    network = _BIND_TCP | _CONNECT_TCP if abi >= 4 else 0
    scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if abi >= 6 else 0
    attributes = struct.pack("QQQ", handled, network, scopes)
    ruleset = _checked(_call("syscall", _CREATE_RULESET, attributes, len(attributes), 0))
    for paths, access in (
        (read, _EXECUTE | _READ_FILE | _READ_DIR),
        (listed, _READ_DIR),
        (write, handled & ~_MAKE_DEVICES),
    ):
        for path in filter(os.path.exists, paths):
            descriptor = os.open(path, os.O_PATH)
            allowed = access if stat.S_ISDIR(os.fstat(descriptor).st_mode) else access & _OF_FILES
            added = _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", allowed, descriptor), 0)
            # The agent's output may be a pipe, which Landlock neither restricts nor takes a rule for.
            if added < 0 and ctypes.get_errno() != errno.EBADFD:
                _checked(added)
            os.close(descriptor)
    if port:
        _checked(_call("syscall", _ADD_RULE, ruleset, 2, struct.pack("QQ", _CONNECT_TCP, port), 0))
    _checked(_call("syscall", _RESTRICT_SELF, ruleset, 0))
    os.close(ruleset)


def _drop_capabilities() -> None:
    """Drop all capabilities, which an agent would otherwise inherit from a daemon that runs as root."""
    for capability in range(64):
        _call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)
    _checked(_call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24)))


def _seccomp(program: bytes, seccomp_call: int = 0) -> int:
    """Load a filter. If `seccomp_call`, that system call's number, is given, return a listener for it or else -1.

    A process can have only one listener, and some containers have taken it.
    """
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    if not seccomp_call:
        return _checked(_call("prctl", _PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, header, 0, 0))
    # Since Linux 5.19, a signal need not interrupt a call that the monitor is answering.
    listener = _call("syscall", seccomp_call, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, header)
    return listener if listener >= 0 else _call("syscall", seccomp_call, _SET_MODE_FILTER, _NEW_LISTENER, header)


def _attend(monitor: _socket.socket, attended: tuple[bytes, int] | None) -> bool:
    """Load a filter whose calls the monitor answers, and return whether that has worked."""
    listener = _seccomp(*attended) if attended else -1
    if listener < 0:
        monitor.send(b".")
        return False
    _send_descriptor(monitor, listener)
    os.close(listener)
    return True


def _send_descriptor(monitor: _socket.socket, descriptor: int) -> None:
    monitor.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", descriptor))])


def _open_daemon_port(monitor: _socket.socket, port: int) -> bool:
    """Listen on the daemon's port in the sandbox's network, and send the socket to the monitor outside.

    Return whether the monitor can take connections to other addresses too.
    """
    listener = _socket.socket()
    listener.bind(("127.0.0.1", port))
    listener.listen(1024)
    _send_descriptor(monitor, listener.fileno())
    listener.close()
    return monitor.recv(1) == b"y"


def _run_command(argv: list[str], env: dict[str, str], cwd: str) -> None:
    """Become the command. Its variables and its folder are an agent's choice, so they apply only from here on."""
    os.umask(0o022)
    try:
        os.chdir(cwd)
        if not argv[0]:  # Python would raise `ValueError`.
            raise OSError(errno.ENOENT, os.strerror(errno.ENOENT))
        os.execvpe(argv[0], argv, env)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if error.errno == errno.ENOENT else 126)  # A shell exits with these codes too.


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        spec = marshal.load(file)
    _checked(_call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    for limit, value in spec["rlimits"].items():
        hard = resource.getrlimit(limit)[1]
        resource.setrlimit(limit, (value if hard < 0 else min(value, hard),) * 2)
    monitor, network = _socket.socket(fileno=int(os.environ.pop("CHIDORI_MONITOR_FD"))), spec["network"]
    is_transparent = is_filtered = False
    if spec["landlock"]:
        _landlock(*spec["landlock"])
        _drop_capabilities()
        is_filtered = _attend(monitor, spec["attended_seccomp"])  # Without the monitor, the agent's `chmod` fails.
    elif _open_daemon_port(monitor, network["port"]):
        is_transparent = _attend(monitor, spec["attended_seccomp"])
    monitor.close()
    if spec["seccomp"] and not is_filtered:
        _seccomp(spec["seccomp"])
    variables = network["trust_variables"] | ({} if is_transparent else network["proxy_variables"])
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):  # Python ignores these, and the program would inherit that.
        _signal.signal(number, _signal.SIG_DFL)
    if spec["command"]:
        _run_command(spec["command"]["argv"], spec["command"]["env"] | variables, spec["command"]["cwd"])
    os.environ.update(variables)
    try:
        os.execvp(sys.argv[2], sys.argv[2:])
    except OSError as error:
        sys.exit(
            f"[chidorid] cannot run {sys.argv[2]} in the sandbox: {error.strerror}; see sandbox.read in the config"
        )


if __name__ == "__main__":
    try:
        main()
    except ConnectionError:  # The monitor has been killed, and the agent must not start without it.
        os.kill(os.getpid(), _signal.SIGKILL)
