"""A log of what happened, kept outside the store. Every process appends to the one file, so its lines have one order.

| Event | Writer | |
|---|---|---|
| `began`, `ended` | an agent | A pass, which is one execution of `main` under one lease. |
| `asked`, `saw` | an agent | Just before a call, and as its result reaches the agent's code. |
| `did` | a step or tool, the site, the person | An effect, with the value that it gave. |
| `approving`, `acked` | the person | Before an approval; after the daemon has answered any request. |
| `replied`, `upgraded`, `leaving` | the person | A conversation's reply, its upgrade, and just before its end. |
| `attempted` | a tool | The number of an attempt under a retry policy. |
| `admitted` | the site | A request to the model with a limit, and how many others were open. |
| `planned`, `printed` | the developer | The calls that a program will make, and its output. |
| `passed_on` | the site | A program has shown, in its next request, what a call gave it. |
| `drilled`, `backtested`, `refused` | the developer | A command's result, or why it gave none. |
| `followed` | the browser | The calls in a run's event stream, and those that the run has. |
| `found` | the person | A run's status and waits. |
| `damaged` | the person | The daemon has said that stored data is lost. |
| `reading`, `finished` | the person | Before and after it reads the records of a run that has ended. |
"""

import json
import os
from collections import defaultdict
from dataclasses import dataclass, field


@dataclass
class Pass:
    """One execution of an agent's `main`, under one lease."""

    run: str
    pid: int
    began_at_ms: float
    open_calls: set = field(default_factory=set)


class EventLog:
    """An open event log. Any thread may write through it, but each reader needs an instance of its own."""

    def __init__(self, path):
        self.path = path
        self.passes = {}  # The passes that have not logged their end.
        self.effects = defaultdict(list)  # values, by run and call
        self.askers = defaultdict(set)
        self._descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT)
        self._offset = 0

    def write(self, event, run, **fields):
        os.write(self._descriptor, json.dumps({"event": event, "run": run, **fields}).encode() + b"\n")

    def read(self):
        """Return the events that were added since the last call."""
        data = os.pread(self._descriptor, os.fstat(self._descriptor).st_size - self._offset, self._offset)
        whole = data[: data.rfind(b"\n") + 1]
        self._offset += len(whole)
        lines = [json.loads(line) for line in whole.splitlines()]
        for line in lines:
            self._index(line)
        return lines

    def close(self):
        os.close(self._descriptor)

    def _index(self, line):
        event, by, call = line["event"], line.get("by"), line.get("call")
        if event == "began":
            self.passes[by] = Pass(line["run"], line["pid"], line["at_ms"])
        elif event == "ended":
            self.passes.pop(by, None)
        elif event == "did":
            self.effects[line["run"], call].append(line["value"])
        elif event == "asked" and by in self.passes:
            self.askers[line["run"], call].add(by)
            self.passes[by].open_calls.add(call)
        elif event == "saw" and by in self.passes:
            self.passes[by].open_calls.discard(call)
