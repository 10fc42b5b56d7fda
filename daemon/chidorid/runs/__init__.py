"""One run: its journal and state, its calls, the policy gate in front of them, and how it ends.

`Run` is the data of a run in memory. The classes that act on runs (`Calls`, `Gate`, `Lifecycle` and so on) exist once
in the daemon, and take the run as an argument.
"""
