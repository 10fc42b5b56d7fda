"""The seccomp filter, which refuses the system calls that could reach outside the sandbox."""

import errno
import socket
import tempfile
from functools import cache
from typing import Any

from chidorid.sandbox import chmod

_DENIED = """
    ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp
    mount umount2 pivot_root chroot fsopen fsmount fsconfig fspick move_mount open_tree mount_setattr
    unshare setns open_by_handle_at name_to_handle_at
    bpf perf_event_open userfaultfd fanotify_init keyctl add_key request_key
    init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff acct quotactl syslog
    settimeofday clock_settime clock_adjtime adjtimex ioperm iopl
"""
# A filter cannot inspect the arguments of these. They fail as if missing, so that programs fall back to older calls.
_HIDDEN = "io_uring_setup io_uring_enter io_uring_register clone3"
# These are denied only without namespaces. Landlock does not restrict them, and a process that left its process group
# could survive when the agent is killed.
_WITHOUT_NAMESPACES = """
    chown lchown fchownat truncate
    setsid setpgid shmget shmat msgget semget mq_open
"""
# Landlock does not restrict these either, and an access control list is such an attribute. They fail as on a file
# system without extended attributes, so that programs such as `cp -a` fall back to `chmod`.
_ATTRIBUTES = "setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat file_setattr"
# These requests of `ioctl` change a file that is open only for reading: FS_IOC_SETFLAGS, FS_IOC_FSSETXATTR,
# FS_IOC_SETVERSION and FS_IOC_ENABLE_VERITY.
_FLAG_REQUESTS = (0x40086602, 0x401C5820, 0x40087602, 0x40806685)
_NETWORK_CALLS = ("connect", "socket")
_CLONE_NEWUSER = 0x10000000
_SOCKET_TYPE_MASK = 0xF
_RESOLVER_SOCKET = 0x802  # Resolvers open their sockets with SOCK_DGRAM and SOCK_NONBLOCK.
_MSG_FASTOPEN = 0x20000000
_NEW_LISTENER = 8
# These numbers are the same on every architecture, and older releases of libseccomp do not know the names.
_RECENT_CALLS = {"fchmodat2": 452, "setxattrat": 463, "removexattrat": 466, "file_setattr": 469}


def number_of(name: str) -> int:
    """Return the number of a system call, which is negative if this architecture lacks it."""
    import pyseccomp as seccomp

    return _RECENT_CALLS.get(name) or int(seccomp.resolve_syscall(seccomp.Arch.NATIVE, name))


def answered_calls() -> dict[int, str]:
    """Return the calls that the monitor can answer when there are no namespaces, by their numbers."""
    return {
        number: name for name in (*chmod.CALLS, chmod.SET_TIMES, *_NETWORK_CALLS) if (number := number_of(name)) >= 0
    }


@cache
def program(
    *, has_namespaces: bool, allows_tcp: bool = False, is_command: bool = False, reports_network: bool = False
) -> bytes:
    """Return the filter as BPF code. Raise `RuntimeError` or `OSError` if libseccomp is missing.

    With `reports_network`, the monitor is told of connections and name lookups, so that it can report refused ones.
    """
    import pyseccomp as seccomp

    rules, refuse = seccomp.SyscallFilter(seccomp.ALLOW), seccomp.ERRNO(errno.EPERM)
    denied = _DENIED if has_namespaces else _DENIED + _WITHOUT_NAMESPACES
    groups = [(denied, refuse), (_HIDDEN, seccomp.ERRNO(errno.ENOSYS))]
    if not has_namespaces:
        groups.append((_ATTRIBUTES, seccomp.ERRNO(errno.EOPNOTSUPP)))
    for names, action in groups:
        for name in names.split():
            if (number := number_of(name)) >= 0:
                rules.add_rule(action, number)
    rules.add_rule(refuse, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_NEWUSER, _CLONE_NEWUSER))
    if not has_namespaces:
        for number, name in answered_calls().items():
            if name in chmod.CALLS or (is_command and name == chmod.SET_TIMES):
                rules.add_rule(seccomp.NOTIFY, number)
        for request in _FLAG_REQUESTS:
            rules.add_rule(refuse, "ioctl", seccomp.Arg(1, seccomp.MASKED_EQ, 0xFFFFFFFF, request))
        # With a listener of its own, an agent could answer those calls itself.
        rules.add_rule(refuse, "seccomp", seccomp.Arg(1, seccomp.MASKED_EQ, _NEW_LISTENER, _NEW_LISTENER))
    # Only known socket families are allowed, since some, such as AF_VSOCK, reach past a network namespace.
    # Landlock does not keep a program from the host's Unix sockets, such as Docker's. A command needs none of them.
    allowed = set() if is_command and not has_namespaces else {socket.AF_UNIX}
    if has_namespaces:
        allowed |= {socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}
    elif allows_tcp:
        allowed.add(socket.AF_INET)
    highest = max({*allowed, socket.AF_INET6})
    for family in set(range(highest + 1)) - allowed:
        # Programs that try IPv6 first go on to IPv4 only if it seems to be missing.
        action = seccomp.ERRNO(errno.EAFNOSUPPORT) if family == socket.AF_INET6 else refuse
        rules.add_rule(action, "socket", seccomp.Arg(0, seccomp.EQ, family))
    rules.add_rule(refuse, "socket", seccomp.Arg(0, seccomp.GT, highest))
    if allows_tcp:  # Landlock restricts only plain TCP connections, so refuse every other use of an IP socket.
        inet = seccomp.Arg(0, seccomp.EQ, socket.AF_INET)
        for kind in set(range(_SOCKET_TYPE_MASK + 1)) - {socket.SOCK_STREAM}:
            for flag in (0, socket.SOCK_NONBLOCK):
                is_lookup = reports_network and kind | flag == _RESOLVER_SOCKET
                of_kind = seccomp.Arg(1, seccomp.MASKED_EQ, _SOCKET_TYPE_MASK | socket.SOCK_NONBLOCK, kind | flag)
                rules.add_rule(seccomp.NOTIFY if is_lookup else refuse, "socket", inet, of_kind)
        if reports_network:
            rules.add_rule(seccomp.NOTIFY, "connect")
        rules.add_rule(refuse, "socket", inet, seccomp.Arg(2, seccomp.GT, socket.IPPROTO_TCP))
        rules.add_rule(refuse, "listen")
        for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            rules.add_rule(refuse, name, seccomp.Arg(flags, seccomp.MASKED_EQ, _MSG_FASTOPEN, _MSG_FASTOPEN))
    if is_command and not has_namespaces:
        # These would set a file's times without the monitor's check. The C library no longer uses them.
        for name in ("utime", "utimes", "futimesat"):
            if (number := number_of(name)) >= 0:
                rules.add_rule(refuse, number)
        for kind in (socket.SOCK_DGRAM, socket.SOCK_RAW):  # A pair of these could send to any Unix socket.
            rules.add_rule(refuse, "socketpair", seccomp.Arg(1, seccomp.MASKED_EQ, _SOCKET_TYPE_MASK, kind))
    return _exported(rules)


@cache
def connect_program() -> bytes:
    """Return a filter that only hands each `connect` to the monitor."""
    import pyseccomp as seccomp

    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    rules.add_rule(seccomp.NOTIFY, "connect")
    return _exported(rules)


def _exported(rules: Any) -> bytes:
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
