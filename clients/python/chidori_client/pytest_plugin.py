"""The `chidori_replay` fixture. pytest loads this for every suite, so it imports nothing until that is used."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from chidori_client.testing import Replayer, Stage


def pytest_addoption(parser: pytest.Parser) -> None:
    help = "run the agents of chidori_replay live, and record them anew"
    parser.addoption("--chidori-record", action="store_true", help=help)


@pytest.fixture(scope="session")
def _chidori_stage(pytestconfig: pytest.Config) -> Iterator["Stage"]:
    from chidori_client.testing import Stage

    with Stage.open(recording=pytestconfig.getoption("--chidori-record")) as stage:
        yield stage


@pytest.fixture
def chidori_replay(_chidori_stage: "Stage", request: pytest.FixtureRequest) -> "Replayer":
    """`chidori_replay(main, input)` replays an agent against this test's recording, and returns its output."""
    from chidori_client.testing import Replayer

    test = request.node.nodeid.partition("::")[2]
    return Replayer(_chidori_stage, request.path.parent / "recordings" / request.path.stem, test)
