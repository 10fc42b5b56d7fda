"""What importing the SDK's modules loads. Each test needs an interpreter of its own."""

import subprocess
import sys

import pytest


def modules_loaded_by(module):
    code = f"import sys, {module}; print(*sys.modules)"
    return set(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split())


@pytest.mark.parametrize(
    ("module", "too_slow"),
    [
        ("chidori_client.pytest_plugin", {"grpc", "chidori_client.errors"}),
        ("chidorictl.main", {"grpc", "typer"}),
        ("chidori_client.sync", {"pydantic", "pytest", "chidori_client._files.recordings"}),
    ],
)
def test_a_module_does_not_load_what_would_slow_its_start(module, too_slow):
    loaded = modules_loaded_by(module)
    assert module in loaded
    assert not loaded & too_slow
