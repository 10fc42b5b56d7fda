"""The pytest plugin, which adds the fixtures `chidori_replay` and `chidori_drill`, and the `--chidori-record` flag.

pytest loads this module for every test suite, so the SDK is imported only when a fixture is used.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from chidori_client.testing import Driller, ReplayEnvironment, Replayer


def pytest_addoption(parser: pytest.Parser) -> None:
    help = "run the agents of chidori_replay and chidori_drill live, and record them anew"
    parser.addoption("--chidori-record", action="store_true", help=help)


@pytest.fixture(scope="session")
def _chidori_environment(pytestconfig: pytest.Config) -> Iterator["ReplayEnvironment"]:
    from chidori_client.testing import ReplayEnvironment

    with ReplayEnvironment.open(recording=pytestconfig.getoption("--chidori-record")) as environment:
        yield environment


@pytest.fixture
def chidori_replay(_chidori_environment: "ReplayEnvironment", request: pytest.FixtureRequest) -> "Replayer":
    """`chidori_replay(main, input)` replays an agent against this test's recording, and returns its output."""
    from chidori_client.testing import Replayer

    test = request.node.nodeid.partition("::")[2]
    return Replayer(_chidori_environment, request.path.parent / "recordings" / request.path.stem, test)


@pytest.fixture
def chidori_drill(_chidori_environment: "ReplayEnvironment", request: pytest.FixtureRequest) -> "Driller":
    """`chidori_drill(main, input)` checks that an agent survives a crash at each position of this test's recording."""
    from chidori_client.testing import Driller

    test = request.node.nodeid.partition("::")[2]
    return Driller(_chidori_environment, request.path.parent / "recordings" / request.path.stem, test)
