"""One browser and one daemon for all the tests of the console. Each test makes the runs that it changes."""

from functools import cache
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from support import api
from support.browser import SIZES, Windows, launch
from support.shop import POLICY, Shop, start_worker, write_history

expect.set_options(timeout=15_000)


def pytest_itemcollected(item):
    if item.path.is_relative_to(Path(__file__).parent):
        item.add_marker(pytest.mark.console)


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def windows(browser):
    """Opens pages. A page error, a breach of the content security policy or a request elsewhere fails the test."""
    windows = Windows(browser)
    yield windows
    windows.close()


@pytest.fixture(params=SIZES)
def size(request):
    """Runs a test at a laptop's size and at a phone's."""
    return request.param


@pytest.fixture(scope="session")
def console_box(new_box, tmp_path_factory, _provider):
    """The daemon that the tests share. Playwright has this thread's event loop, so agents run in other processes."""
    box = new_box(tmp_path_factory.mktemp("console"))
    box.env |= _provider.env
    box.allow_gateway()
    box.configure(f"""
        prices."openai:house-model" = {{ input = 2.0, output = 10.0, cache_read = 0.5 }}
        policy.ceiling = "{box.write("ceiling.toml", POLICY)}"
        providers.openai.max_concurrent = 8
        queues.support.concurrency = 20
    """)
    write_history(box.home)
    box.ctl("daemon", "start")
    yield box
    box.close()


@pytest.fixture(scope="session")
def http(console_box):
    """A client of that daemon's HTTP API, with the operator's token."""
    with api.client(console_box) as client:
        yield client


@pytest.fixture(scope="session")
def session_of(console_box, http):
    """A function that returns a browser's storage, signed in with a role. The token is named `the-ROLE`."""

    @cache
    def session_of(role):
        response = http.post("/v1/session", json={"token": api.new_token(console_box, f"the-{role}", role)})
        proof = {"name": "chidorid.session", "value": api.body_of(response, 201)["proof"]}
        ((name, value),) = response.cookies.items()
        cookie = {"name": name, "value": value, "domain": http.base_url.host, "path": "/v1", "httpOnly": True}
        return {"cookies": [cookie], "origins": [{"origin": str(http.base_url), "localStorage": [proof]}]}

    return session_of


@pytest.fixture
def visit(windows, http, session_of):
    """A function that opens a path of the console, signed in: `visit("/inbox", role="approver", size="phone")`."""

    def visit(path, *, role="operator", **options):
        return windows.open(f"{http.base_url}{path}", state=session_of(role) if role else None, **options)

    return visit


@pytest.fixture(scope="session")
def _worker(console_box):
    start_worker(console_box)


@pytest.fixture
def shop(_worker, http):
    """Starts runs of the agents in support/shop.py."""
    return Shop(http)
