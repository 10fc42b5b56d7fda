"""The marker `needs("node", ...)`: tests of other languages are left out where their tools are missing."""

import os
import shutil
import subprocess
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

_SEARCHED = os.pathsep.join([os.environ.get("PATH", ""), str(ROOT / ".tools" / "bin")])
_PROGRAMS = {"node": ("node", "npm"), "java": ("java", "mvn")}
_GO_SETTINGS = ("GOCACHE", "GOMODCACHE", "GOPROXY", "GOSUMDB", "GOFLAGS", "GOTOOLCHAIN")
_REASON = "this machine lacks "


def environment(*tools):
    """What a box, which has a home and a PATH of its own, needs in order to use these tools."""
    programs = [shutil.which(program, path=_SEARCHED) for tool in tools for program in _programs_of(tool)]
    folders = [*(os.path.dirname(program) for program in programs if program), "/usr/bin", "/bin"]
    path = os.pathsep.join(dict.fromkeys([os.path.dirname(sys.executable), *folders]))
    return {"PATH": path} | (_go_settings() if "go" in tools and not missing("go") else {})


def missing(*tools):
    return [program for tool in tools for program in _programs_of(tool) if not shutil.which(program, path=_SEARCHED)]


def needed_by(item):
    return [tool for marker in item.iter_markers("needs") for tool in marker.args]


def _programs_of(tool):
    return _PROGRAMS.get(tool, (tool,))


@cache
def _go_settings():
    go = shutil.which("go", path=_SEARCHED)
    lines = subprocess.run([go, "env", *_GO_SETTINGS], capture_output=True, text=True, check=True).stdout.splitlines()
    return dict(zip(_GO_SETTINGS, lines, strict=True))


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*tools): left out without node, go, java or grpcurl; with CI=1 it fails")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if lacking := ", ".join(missing(*needed_by(item))):
        if os.environ.get("CI"):
            pytest.fail(f"{_REASON}{lacking}, and CI leaves nothing out", pytrace=False)
        pytest.skip(f"{_REASON}{lacking}")


def pytest_terminal_summary(terminalreporter):
    left_out = defaultdict(list)
    for report in terminalreporter.stats.get("skipped", ()):
        if lacking := report.longrepr[2].partition(_REASON)[2]:
            left_out[report.nodeid.partition("::")[0], lacking].append(report)
    if left_out:
        terminalreporter.section("suites left out")
    for (suite, lacking), reports in sorted(left_out.items()):
        terminalreporter.line(f"{suite}: {len(reports)} left out, for want of {lacking}")
