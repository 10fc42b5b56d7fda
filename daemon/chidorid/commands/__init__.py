"""`exec`: running a command in the sandbox, on a private copy of the run's workspace.

The store is the truth, and the copy on disk is a cache. Before a command, the copy is made equal to the workspace.
After it, whatever differs is committed together with the command's outcome. So a command that did not finish has
changed nothing.
"""
