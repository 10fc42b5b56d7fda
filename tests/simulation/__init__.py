"""A deterministic simulation: the same seed always gives the same agent, the same timing and the same crashes.

`programs.py` generates an agent, `world.py` runs it and crashes things, and `clock.py` makes waiting free.
"""
