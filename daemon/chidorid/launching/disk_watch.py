"""Noticing that the disk was full for a while, during which a process may have lost some of what it printed."""

import asyncio

from chidorid.launching.output import Output

_POLL_S = 0.1


class DiskWatch:
    """Marks the output of each running process whenever the disk is found full. All outputs are on one disk."""

    def __init__(self) -> None:
        self._outputs: set[Output] = set()
        self._is_polling = False

    def add(self, output: Output) -> None:
        self._outputs.add(output)
        if not self._is_polling:
            self._poll()

    def discard(self, output: Output) -> None:
        self._outputs.discard(output)

    def _poll(self) -> None:
        self._is_polling = bool(self._outputs)
        if self._is_polling:
            asyncio.get_running_loop().call_later(_POLL_S, self._poll)
            output = next(iter(self._outputs))
            if output.is_space_low() and output.is_disk_full():
                for each in self._outputs:
                    each.has_met_full_disk = True
