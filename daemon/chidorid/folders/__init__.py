"""Private copies of workspaces on disk, in which agents and commands do their work.

The store is the truth, and a copy is a cache. A copy is made equal to the workspace before it is used, and whatever
then comes to differ is committed with a call.
"""
