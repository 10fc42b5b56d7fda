"""Recognizing errors that the sandbox has probably caused, so that the user is told what to do about them."""

import re
from collections.abc import Sequence

_NETWORK_ERROR = re.compile(
    r"Network is unreachable|ENETUNREACH|Connection refused|ECONNREFUSED|name resolution|EAI_AGAIN|ENOTFOUND"
    r"|Name or service not known|connection attempts failed|no such host|network is unreachable|ConnectError"
)
_WRITE_ERROR = re.compile(r"[Rr]ead-only file system|EROFS|unable to open database file|readonly database")
# Python and Node name the path after the error, and shells and most other programs before it.
_REFUSED_PATH = re.compile(
    rb"[Rr]ead-only file system(?::|, \w+) \\?['\"]([^'\"\\\n]+)|([^\s'\"\\:]+)\\?'?: [Rr]ead-only file system(?![:,])"
)
_AROUND_BYTES = 300
_PERMISSION_ERROR = re.compile(r"[Pp]ermission denied|[Oo]peration not permitted|EACCES|EPERM")


def refused_write(text: bytes) -> str:
    """Return a warning if `text`, which an agent has printed or sent, has the error of a write that a mount refused."""
    end = text.rfind(b"ead-only file system")
    found = _REFUSED_PATH.search(text[max(0, end - _AROUND_BYTES) : end + _AROUND_BYTES]) if end >= 0 else None
    if not found:
        return ""
    path = found[found.lastindex or 0].decode(errors="replace")
    return f"the sandbox refused a write to {path!r}; --workspace DIR gives the agent a copy of a folder to write in"


def explain(text: str, layers: Sequence[str]) -> str:
    """Return advice for the error `text` of an agent that ran under `layers`, or "" if the sandbox is not suspected."""
    if not layers:
        return ""
    # Under Landlock, a refused connection and a refused write give the same error.
    is_ambiguous = "landlock" in layers and _PERMISSION_ERROR.search(text)
    causes, remedies = [], []
    if is_ambiguous or _NETWORK_ERROR.search(text):
        causes.append("reaches the network only by HTTP")
        remedies.append("use an HTTP client or chidori.http, or open a port with --connect HOST:PORT")
    if is_ambiguous or _WRITE_ERROR.search(text):
        causes.append("can write only to its workspace and $TMPDIR")
        remedies.append("give it a copy of a folder with --workspace DIR")
    if not causes:
        return ""
    advice = f"an isolated agent {' and '.join(causes)}: {' or '.join(remedies)}, or run it with --no-isolate"
    if is_ambiguous:
        advice += "; if it needs /tmp, /dev/shm, a local port or a process group of its own, install bubblewrap"
    return advice
