"""Installs Python packages as a user does, but with no Node on the PATH, and at the versions that CI pins."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

from support import toolchains
from support.box import BIN

PINS = toolchains.ROOT / ".ci/constraints.txt"


class Installer:
    def __init__(self, folder, env):
        system = toolchains.path_of("sed").parent  # git runs scripts that need the usual tools.
        programs = {each.name: each for each in (*system.iterdir(), toolchains.path_of("git"), BIN / "uv")}
        for name in programs.keys() - {"node", "nodejs", "npm", "npx"}:
            (folder / name).symlink_to(programs[name])
        self._env = {name: value for name, value in env.items() if name not in ("VIRTUAL_ENV", "PYTHONPATH")} | {
            "PATH": str(folder),
            "UV_SYSTEM_CERTS": "1",
            **dict.fromkeys(("UV_PYTHON", "PIPX_DEFAULT_PYTHON"), os.path.realpath(sys.executable)),
            **dict.fromkeys(("PIP_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT"), str(PINS)),
        }

    def run(self, program, *args, env=None, pinned=True):
        """Run a program of the tests' own environment, or one at an absolute path. Return what it printed."""
        env = self._env | {name: str(value) for name, value in (env or {}).items()}
        if not pinned:
            del env["UV_CONSTRAINT"]
        ran = subprocess.run([BIN / program, *args], cwd="/", env=env, capture_output=True, text=True, check=False)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def venv(self, folder, *requirements, pinned=True):
        """Make a virtual environment that has these packages, and return its interpreter."""
        self.run("uv", "venv", folder)
        if requirements:
            self.run("uv", "pip", "install", "--python", folder, *requirements, pinned=pinned)
        return folder / "bin/python"

    def venv_at_floors(self, folder, project, wheel):
        """Make an environment in which each dependency of `project` has the oldest version that it allows."""
        floors, lock = folder.with_name("floors.in"), folder.with_name("floors.txt")
        settings = tomllib.loads((project / "pyproject.toml").read_text())["project"]
        wanted = settings["dependencies"] + settings.get("optional-dependencies", {}).get("postgres", [])
        assert all(">=" in each for each in wanted)
        floors.write_text("\n".join(re.sub(">=", "==", each, count=1) for each in wanted))
        # uv keeps the versions that are in its output already, wherever the floors allow them.
        shutil.copy(PINS, lock)
        self.run("uv", "pip", "compile", floors, "--output-file", lock, pinned=False)
        return self.venv(folder, "--requirements", lock, wheel, pinned=False)
