import os
import signal

import pytest

# Before gRPC is imported: its fork handlers disturb the many processes that these tests spawn.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
for name in [name for name in os.environ if name.startswith("CHIDORI_") or name.endswith(("_API_KEY", "_BASE_URL"))]:
    del os.environ[name]

# A shell ignores Ctrl-C in what it runs in the background, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest.register_assert_rewrite("support", "simulation")

from support import toolchains  # noqa: E402
from support.attached import Attached  # noqa: E402
from support.box import Box  # noqa: E402
from support.provider import Provider  # noqa: E402
from support.site import Site  # noqa: E402
from support.warm import WarmCommands  # noqa: E402


def pytest_configure(config):
    config.pluginmanager.register(toolchains)


@pytest.fixture(scope="session")
def _provider():
    provider = Provider()
    yield provider
    provider.close()


@pytest.fixture
def provider(_provider):
    _provider.reset()
    return _provider


@pytest.fixture(scope="session")
def _warm():
    warm = WarmCommands()
    yield warm
    warm.close()


@pytest.fixture(autouse=True)
def warm_commands(_warm, monkeypatch):
    """Makes `box.ctl` far cheaper. `box.spawn` still starts the command cold."""
    monkeypatch.setattr(Box, "warm", _warm)


@pytest.fixture
def site():
    site = Site()
    yield site
    site.close()


@pytest.fixture
def box(tmp_path, request):
    """A machine of the test's own. Its daemon starts with the first command."""
    box = Box(tmp_path)
    box.env |= toolchains.environment(*toolchains.needed_by(request.node))
    yield box
    box.close()


@pytest.fixture(scope="session")
def shared_box(tmp_path_factory, _provider):
    box = Box(tmp_path_factory.mktemp("shared"))
    box.env |= _provider.env
    box.configure("""
        runs.replay_grace_s = 1.0
        prices."openai:house-model" = { input = 2.0, output = 10.0, cache_read = 0.5 }
    """)
    box.ctl("daemon", "start")
    yield box
    box.close()


@pytest.fixture
def attached(shared_box):
    with shared_box.channel() as channel:
        yield Attached(shared_box, channel)
