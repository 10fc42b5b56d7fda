"""Talks to a person at a terminal. `python agent.py` and `chidorictl` share this, so that they behave alike."""
