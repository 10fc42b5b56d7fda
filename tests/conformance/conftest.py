import pytest

pytest.register_assert_rewrite("conformance.play", "conformance.stage")

from conformance.stage import Stage  # noqa: E402


@pytest.fixture(scope="session")
def stage(new_box, tmp_path_factory):
    stage = Stage(new_box(tmp_path_factory.mktemp("stage")), "runs.replay_grace_s = 1.0")
    yield stage
    stage.close()
