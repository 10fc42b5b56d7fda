"""Implements the calls of `chidori` that take more than encoding their arguments.

Each effect is given a `Caller`, which is its way to the run. Start with `caller.py`.
"""
