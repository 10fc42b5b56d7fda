"""What `chidorictl` uses of the SDK, besides its errors. It is not for agents, and any release may change it.

Importing this module does not load the code that runs agents, which keeps short commands fast.
"""

from chidori_client import _settings as settings
from chidori_client._codec.values import encode as encode_value
from chidori_client._console import asking, inputs, terminal
from chidori_client._files import recordings
from chidori_client._files.git import git
from chidori_client._files.git_commits import GitCommit
from chidori_client._files.uploads import Upload
from chidori_client._net import channels
from chidori_client._net.daemon import Daemon
from chidori_client._net.rpc_errors import error_from_rpc, is_daemon_lost
from chidori_client._net.scratch import ScratchDaemon

__all__ = [
    "Daemon",
    "GitCommit",
    "ScratchDaemon",
    "Upload",
    "asking",
    "channels",
    "encode_value",
    "error_from_rpc",
    "git",
    "inputs",
    "is_daemon_lost",
    "recordings",
    "settings",
    "terminal",
]
