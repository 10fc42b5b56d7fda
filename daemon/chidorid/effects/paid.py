"""Tasks that cost money, and so count against a budget."""

import asyncio
from abc import abstractmethod
from typing import TYPE_CHECKING

from chidori_journal.model.entries import Charge, Usage
from chidorid.effects.base import Args, Task

if TYPE_CHECKING:
    from chidorid.runs.run import Run


class PaidTask(Task[Args]):
    @abstractmethod
    def load_prices(self) -> "asyncio.Future[None]":
        """Until this is done, the two methods below would block the event loop."""

    @abstractmethod
    def reserve(self, args: Args, run: "Run") -> Charge | None:
        """Return the charge for this request if its usage never arrives, or None if it cannot be sent."""

    @abstractmethod
    def cost(self, model: str, usage: Usage) -> float | None:
        """Return what this usage costs at today's prices, or None if the model has none."""
