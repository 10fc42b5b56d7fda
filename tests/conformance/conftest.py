import pytest

pytest.register_assert_rewrite("conformance.scenario_run", "conformance.harness")

from conformance.harness import Harness  # noqa: E402


@pytest.fixture(scope="session")
def harness(new_box, tmp_path_factory):
    harness = Harness(new_box(tmp_path_factory.mktemp("harness")), "runs.replay_grace_s = 1.0")
    yield harness
    harness.close()
