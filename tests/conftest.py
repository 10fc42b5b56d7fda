"""The fixtures that tests in every folder share. docs/development.md says how to write a test with them."""

import os
import signal

import pytest

# gRPC reads this when it is imported. Its fork handlers can crash the many processes that these tests start.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

# No test may use the developer's own daemon or provider account.
for name in [name for name in os.environ if name.startswith("CHIDORI_") or name.endswith(("_API_KEY", "_BASE_URL"))]:
    del os.environ[name]

# A shell ignores Ctrl-C in what it runs in the background, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest.register_assert_rewrite("support", "simulation")

from support import postgres, quick, toolchains  # noqa: E402
from support.attached import Attached  # noqa: E402
from support.box import Box  # noqa: E402
from support.provider import Provider  # noqa: E402
from support.service import Service  # noqa: E402
from support.site import Site  # noqa: E402
from support.warm import WarmCommands  # noqa: E402


def pytest_addoption(parser, pluginmanager):
    parser.addoption("--store", choices=["lmdb", "postgres"], default="lmdb", help="the store of each box's daemon")
    pluginmanager.register(postgres)
    pluginmanager.register(quick)
    pluginmanager.register(toolchains)


@pytest.fixture(scope="session")
def _provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def provider(_provider):
    """A fake model provider, with no requests or scripted replies left over from another test."""
    _provider.reset()
    return _provider


@pytest.fixture(scope="session")
def new_box(request):
    """A function that makes a box in an empty folder. The caller must close the box."""
    commands = WarmCommands()
    server = request.getfixturevalue("postgres") if request.config.getoption("store") == "postgres" else None

    def make(root, store=None):
        if server and not store:
            store = {"url": server.url(server.new_database())}
        return Box(root, commands, store)

    yield make
    commands.close()


@pytest.fixture
def site():
    site = Site()
    yield site
    site.close()


@pytest.fixture
def box(new_box, tmp_path, request):
    """A box of the test's own. Its daemon starts with the first command."""
    box = new_box(tmp_path)
    box.env |= toolchains.environment(*toolchains.needed_by(request.node))
    yield box
    box.close()


@pytest.fixture(params=["sandboxed", "unsandboxed"])
def with_and_without_sandbox(box, request):
    """Runs a test both ways. Use it for a promise that the daemon must keep by itself when there is no sandbox."""
    if request.param == "unsandboxed":
        box.without_sandbox()


@pytest.fixture(scope="session")
def shared_box(new_box, tmp_path_factory, _provider):
    """A box whose daemon many tests share, which saves starting one. A test must not stop or reconfigure it."""
    box = new_box(tmp_path_factory.mktemp("shared"))
    box.env |= _provider.env
    box.allow_gateway()
    box.configure("""
        runs.replay_grace_s = 1.0
        prices."openai:house-model" = { input = 2.0, output = 10.0, cache_read = 0.5 }
    """)
    box.ctl("daemon", "start")
    yield box
    box.close()


@pytest.fixture
def attached(shared_box):
    """A run whose agent is a function in the test's own process."""
    with shared_box.channel() as channel:
        yield Attached(shared_box, channel)


@pytest.fixture
def service(shared_box):
    """A worker and a back end in the test's own process."""
    return Service(shared_box)
