"""A soak repeats one cycle of work against one daemon, and measures after each."""

import json
import shutil
import time
from contextlib import ExitStack, closing
from pathlib import Path

from soak import flatness, measures
from soak.work import CONFIG, Work, serve_pages
from support.box import Box, until
from support.collector import Collector
from support.provider import Provider
from support.site import Site
from support.warm import WarmCommands

_HERE = Path(__file__).parent


class Soak:
    """Collects a sample after each cycle. `details` has finer measures, which tell where something grows."""

    def __init__(self, root):
        self.samples, self.details = [], []
        self._root = root

    def run(self, minutes, progress=lambda: None):
        """Do cycles until the time is up and there are enough samples. Return the counts of the work done."""
        with ExitStack() as stack:
            provider, site, collector, commands = (
                stack.enter_context(closing(each())) for each in (Provider, Site, Collector, WarmCommands)
            )
            box = stack.enter_context(closing(Box(self._root, commands)))
            box.env |= provider.env | collector.env()
            box.configure(CONFIG.format(site=site.url, port=site.port))
            shutil.copytree(_HERE / "agents", box.project, dirs_exist_ok=True)
            serve_pages(site)
            pids = {"daemon": self._start(box, box.home / "daemon.log", "chidorid")}
            until(lambda: '"serving"' in box.log())
            pids["worker"] = self._start(box, self._root / "worker.log", box.project / "worker.py")
            work = stack.enter_context(closing(Work(box, site)))
            end = time.monotonic() + minutes * 60
            while time.monotonic() < end or len(self.samples) < flatness.FEWEST_SAMPLES:
                work.cycle(len(self.samples))
                for received in (provider.requests, site.visits, collector.spans):
                    received.clear()
                collector.received = b""
                work.wait_for_retention()
                self._measure(box, pids)
                progress()
            return work.done

    def _start(self, box, log, program):
        with log.open("a") as file:
            return box.spawn("python", "-P", _HERE / "counting.py", self._root, program, stdout=file, stderr=file).pid

    def _measure(self, box, pids):
        sample, details = {}, {}
        processes = (measures.of_process(name, pid, self._root) for name, pid in pids.items())
        for coarse, fine in (measures.of_folder(box.home), measures.of_store(box.home), *processes):
            sample |= coarse
            details |= fine
        self.samples.append(sample)
        self.details.append(details)
        with (self._root / "samples.jsonl").open("a") as file:
            print(json.dumps(sample | details), file=file)
