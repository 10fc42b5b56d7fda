"""The agent's side of the session protocol, with no I/O of its own. Start with `session.py`."""
