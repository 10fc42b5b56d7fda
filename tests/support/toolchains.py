"""The marker `needs("node", ...)`, which skips a test whose tools are missing, and says how to get them.

Tools are looked for on the PATH, and then under `.tools`, where `make setup` puts those that it can fetch.
"""

import os
import shutil
import subprocess
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

from chidorid.sandbox.confine import landlock_abi

ROOT = Path(__file__).parents[2]

# Each fetched tool has a folder of its own, so that a box gets only the tools that its test needs.
_FETCHED = [str(folder) for folder in sorted(ROOT.glob(".tools/*/bin"))]
os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), *_FETCHED])

# The tools that a sandboxed agent needs to reach the gateway. Landlock is enough from ABI 4, which is Linux 6.7.
FOR_GATEWAY = ("bwrap",) if 0 < landlock_abi() < 4 else ()

_PROGRAMS = {"node": ("node", "npm"), "java": ("java", "javac", "mvn")}
_GO_SETTINGS = ("GOCACHE", "GOMODCACHE", "GOPROXY", "GOSUMDB", "GOFLAGS", "GOTOOLCHAIN")
# Containers and Ubuntu 24.04 may have these installed and yet deny them namespaces, so each is tried once.
_PROBES = {
    "bwrap": "--unshare-all --unshare-user --ro-bind / / --proc /proc true",
    "unshare": "--map-root-user --mount mount -t tmpfs tmpfs /tmp",
}
_REASON = "this machine lacks "
_SOURCES = {
    "node": "install Node.js 20 or later",
    "npm": "it comes with Node.js",
    "go": "install Go",
    "java": "install a JDK, 17 or later",
    "javac": "it comes with a JDK",
    "mvn": "install Maven",
    "bwrap": "install bubblewrap",
    "unshare": "install util-linux",
    "grpcurl": "`make setup` fetches it, given micromamba",
    "weed": "it is SeaweedFS, which `make setup` fetches, given micromamba",
    "systemd-analyze": "install systemd",
    "systemd-sysusers": "install systemd",
}


def environment(*tools):
    """Return the variables that let a box, which has a home and a PATH of its own, use these tools."""
    programs = [path_of(program) for tool in tools for program in _programs_of(tool)]
    # The system's folders are looked up too, so that what `scripts/without` hides from the tests is hidden from a box.
    folders = [str(program.parent) for program in (*programs, path_of("env"), path_of("sh")) if program]
    path = os.pathsep.join(dict.fromkeys([os.path.dirname(sys.executable), *folders]))
    return {"PATH": path} | (_go_settings() if "go" in tools and not missing("go") else {})


def path_of(program):
    found = shutil.which(program)
    return Path(found) if found else None


def missing(*tools):
    """Describe each program of these tools that is absent or cannot work here."""
    return [problem for tool in tools for program in _programs_of(tool) if (problem := _problem_with(program))]


def require(*tools):
    """Skip the current test unless all of these tools work here."""
    if problems := missing(*tools):
        skip(", ".join(problems))


def skip(lacking):
    """Skip the current test because the machine lacks something. In CI, fail it."""
    if os.environ.get("CI"):
        pytest.fail(f"{_REASON}{lacking}, and CI leaves nothing out", pytrace=False)
    pytest.skip(f"{_REASON}{lacking}")


def needed_by(item):
    return [tool for marker in item.iter_markers("needs") for tool in marker.args]


def _programs_of(tool):
    return _PROGRAMS.get(tool, (tool,))


@cache
def _problem_with(program):
    if not path_of(program):
        return f"{program} ({_SOURCES.get(program, 'install the package of that name')})"
    if program in _PROBES:
        tried = subprocess.run([program, *_PROBES[program].split()], capture_output=True, text=True, check=False)
        if tried.returncode:
            return f"a working {program} ({tried.stderr.strip()})"
    return ""


@cache
def _go_settings():
    lines = subprocess.run(["go", "env", *_GO_SETTINGS], capture_output=True, text=True, check=True).stdout.splitlines()
    return dict(zip(_GO_SETTINGS, lines, strict=True))


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*tools): skipped without these programs; with CI=1 it fails")


def pytest_itemcollected(item):
    """Let `-k "not needs_bwrap"` choose tests by their tools."""
    item.extra_keyword_matches.update(f"needs_{tool}" for tool in needed_by(item))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    require(*needed_by(item))


def pytest_terminal_summary(terminalreporter):
    skipped = defaultdict(list)
    for report in terminalreporter.stats.get("skipped", ()):
        skipped[report.nodeid.partition("::")[0], report.longrepr[2].removeprefix("Skipped: ")].append(report)
    if skipped:
        terminalreporter.section("skipped tests")
    for (suite, reason), reports in sorted(skipped.items()):
        terminalreporter.line(f"{suite}: {len(reports)} skipped, because {reason}")
