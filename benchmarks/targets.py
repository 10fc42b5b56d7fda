"""Checking measured figures against their targets."""

import sys


class Targets:
    """Prints each figure beside its target, and makes the process exit with an error if any target was missed."""

    def __init__(self) -> None:
        self._missed = 0

    def at_most(self, limit: float, what: str, figure: float) -> None:
        self._judge(what, figure, f"at most {limit:g}", figure <= limit)

    def at_least(self, limit: float, what: str, figure: float) -> None:
        self._judge(what, figure, f"at least {limit:g}", figure >= limit)

    def exit(self) -> None:
        sys.exit(f"{self._missed} missed" if self._missed else 0)

    def _judge(self, what: str, figure: float, target: str, is_met: bool) -> None:
        if not is_met:
            self._missed += 1
        print(f"{figure:8.2f}  {what} ({target}){'' if is_met else '  MISSED'}", flush=True)
