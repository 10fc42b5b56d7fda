"""A scripted model on loopback, which leads an agent through the task."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from real_agents import wire
from real_agents.catalog import Agent
from real_agents.task import TURNS, Turn
from support.provider import Provider

_MARK = re.compile(r"\(turn (\d+)\)")


@dataclass(frozen=True)
class Asked:
    turn: int  # This is 0 for a request that is not a turn of the task.
    body: dict


class ScriptedModel(Provider):
    """Reads the turn from the request's own history, as a model would, so a request that is sent twice shows."""

    def __init__(self, agent: Agent, project: Path, turns: Sequence[Turn] = TURNS) -> None:
        super().__init__()
        self.asked: list[Asked] = []
        self.before_reply: Callable[[int], object] = lambda turn: None
        self.otherwise = self._reply
        self._agent, self._project, self._turns = agent, project, turns

    def _reply(self, exchange) -> None:
        reply, turn = self._agent.aside(exchange.body), 0
        if reply is None:
            turn = max(map(int, _MARK.findall(json.dumps(exchange.body))), default=0) + 1
            if turn <= len(self._turns):
                scripted = self._turns[turn - 1]
                reply = self._agent.act(replace(scripted, says=f"{scripted.says} (turn {turn})"), turn, self._project)
            else:
                reply = self._agent.finish()
        self.asked.append(Asked(turn, exchange.body))
        self.before_reply(turn)
        wire.send(exchange, reply, f"{turn:04}")


def without_cache_marks(history):
    """Agents move the mark that asks for caching to their newest message, and may write that one in another form."""
    if isinstance(history, dict):
        return {key: without_cache_marks(value) for key, value in history.items() if key != "cache_control"}
    if not isinstance(history, list):
        return history
    items = [without_cache_marks(item) for item in history]
    is_one_text = len(items) == 1 and isinstance(items[0], dict) and items[0].keys() == {"type", "text"}
    return items[0]["text"] if is_one_text else items
