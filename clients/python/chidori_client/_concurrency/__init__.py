"""Follows a run's tasks and threads, so that concurrent code replays.

This layer knows which scope each task and thread belongs to, when a run's code has blocked, and whether it is idle. To
find out, it wraps parts of `asyncio`, `threading` and `concurrent.futures`. It knows nothing of the protocol.
"""
