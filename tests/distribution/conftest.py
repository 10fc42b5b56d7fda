"""What the packaging tests share: the built artefacts, and the means to install them."""

import os
import subprocess
import sys

import pytest

from support import toolchains
from support.installer import Installer


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """A folder as `make dist` fills it. The console is not built again, since its tests may be running."""
    toolchains.require("node")
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, toolchains.ROOT / "scripts/build-dist", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def installer(tmp_path_factory):
    return Installer(tmp_path_factory.mktemp("installer"), os.environ)
