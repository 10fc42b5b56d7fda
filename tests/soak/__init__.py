"""Mixed work for a long time, under which the daemon must not grow. docs/faults.md describes it.

Start with `soak.py`. It repeats a cycle of `work.py`, takes the `measures.py` after each, and asks `flatness.py`.
"""
