import secrets

import pytest

from support.provider import says


class Project:
    """A project whose recorded runs share a label, so that its backtests take no other test's runs."""

    MODEL = "openai:house-model"
    CALL_USD = 0.00007  # This is what one reply of the fake provider costs.

    def __init__(self, box, provider):
        self.box, self.provider = box, provider
        self.label = f"suite={secrets.token_hex(4)}"
        box.allow("tool:*")
        provider.otherwise = lambda exchange: says(f"<{exchange.body['messages'][-1]['content']}>")(exchange)

    def record(self, *inputs, file="agent.py", flags=(), code=0):
        """Record a run for each input `n`, and return their ids."""
        ids = [f"{self.label[-8:]}-{each}" for each in inputs]
        common = ("--label", self.label, "--model", self.MODEL, *flags)
        for run_id, each in zip(ids, inputs, strict=True):
            self.box.ctl("run", file, "--id", run_id, "-i", f"n={each}", "--detach", *common)
        for run_id in ids if code is not None else ():
            self.box.ctl("wait", run_id, code=code)
        self.asked()
        return ids

    def backtest(self, *flags, file="agent.py", code=0):
        """Return the cases, in the order of their runs' ids."""
        cases = self.box.lines("backtest", file, "--label", self.label, *flags, code=code)
        return sorted(cases, key=lambda case: case["run_id"])

    def asked(self):
        """Return the last message of each request that has reached the provider since this was last called."""
        texts = sorted(request.body["messages"][-1]["content"] for request in self.provider.requests)
        self.provider.requests.clear()
        return texts


@pytest.fixture
def project(shared_box, provider, tmp_path):
    return Project(shared_box.with_project(tmp_path), provider)


@pytest.fixture
def own_project(box, provider):
    """Return a function that configures a daemon of the test's own, and gives a project on it."""

    def configured(config=""):
        box.env |= provider.env
        box.configure(f'prices."{Project.MODEL}" = {{ input = 2.0, output = 10.0 }}\n{config}')
        return Project(box, provider)

    return configured
