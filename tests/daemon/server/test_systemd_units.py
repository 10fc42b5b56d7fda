"""The files in systemd/: that systemd accepts them, and that they fit the daemon."""

import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from chidorid.config import load_config
from support.box import BIN, until

FOLDER = Path(__file__).parents[3] / "systemd"
SYSTEM_UNITS = ("chidorid.service", "chidorid-backup.service", "chidorid-backup.timer")
USER_UNIT = "user/chidorid.service"

needs_systemd = pytest.mark.needs("systemd-analyze")


def settings(unit, key):
    return re.findall(rf"^{key}=(.*)$", (FOLDER / unit).read_text(), re.MULTILINE)


def uncommented_config():
    return re.sub(r"^#(?=\S)", "", (FOLDER / "config.toml").read_text(), flags=re.MULTILINE)


@pytest.fixture
def installed(tmp_path):
    """The units, naming the commands where they are on this machine."""
    folder = shutil.copytree(FOLDER, tmp_path / "units")
    for unit in folder.rglob("*.service"):
        unit.write_text(re.sub(r"/opt/chidorid/bin|%h/\.local/bin", str(BIN), unit.read_text()))
    return folder


def analyze(folder, *args):
    env = {"PATH": "/usr/bin:/bin", "HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    argv = [shutil.which("systemd-analyze"), *args]
    return subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, check=False)


def verify(folder, unit):
    # Without --recursive-errors, a misspelt key is only a warning.
    return analyze(
        folder, "verify", "--recursive-errors=no", "--user" if unit == USER_UNIT else "--system", f"./{unit}"
    )


@needs_systemd
@pytest.mark.parametrize("unit", [*SYSTEM_UNITS, USER_UNIT])
def test_systemd_accepts_the_unit_and_would_not_accept_a_misspelt_key(installed, unit):
    result = verify(installed, unit)
    assert result.returncode == 0 and "chidorid" not in result.stderr, result.stderr

    path = installed / unit
    path.write_text(path.read_text().replace("Description=", "Descripton="))
    assert verify(installed, unit).returncode != 0


@needs_systemd
@pytest.mark.parametrize("unit", ["chidorid.service", "chidorid-backup.service"])
def test_exposure_is_low(installed, unit):
    report = analyze(installed, "security", "--offline=true", f"./{unit}")
    assert float(re.search(r"Overall exposure level for \S+: ([\d.]+)", report.stdout)[1]) <= 3.5, report.stdout


@pytest.mark.needs("systemd-sysusers")
def test_sysusers_makes_the_user_of_the_units(tmp_path):
    (tmp_path / "etc").mkdir()
    argv = ["systemd-sysusers", "--dry-run", f"--root={tmp_path}", FOLDER / "chidorid.sysusers"]
    printed = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    (user,) = {*settings("chidorid.service", "User"), *settings("chidorid-backup.service", "User")}
    assert re.search(rf"Creating user '?{user}\b", printed)


def test_the_daemon_takes_the_units_flags_and_the_shipped_config(box):
    (command,) = settings("chidorid.service", "ExecStart")
    here = {"/var/lib/chidorid": box.home, "/etc/chidorid/config.toml": FOLDER / "config.toml"}
    daemon = box.spawn("chidorid", *(here.get(word, word) for word in shlex.split(command)[1:]))
    until(lambda: box.daemon or daemon.poll() is not None)
    assert box.daemon, daemon.communicate()

    box.agent("async def main(input): return 1")
    assert "sandbox.required" in box.error("run", "agent.py", "--no-isolate")
    daemon.terminate()
    box.finish(daemon)


def test_every_commented_setting_is_valid(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(uncommented_config())
    config = load_config(path)
    assert config.tcp and config.providers and config.secrets and config.sandbox.write
    assert config.store.url_env in {each.partition(":")[0] for each in settings("chidorid.service", "LoadCredential")}


@pytest.mark.parametrize("unit", ["chidorid.service", USER_UNIT])
def test_systemd_waits_longer_than_the_drain(unit):
    drain_s = load_config(FOLDER / "config.toml").runs.drain_s
    assert tomllib.loads(uncommented_config())["runs"]["drain_s"] == drain_s
    assert float(settings(unit, "TimeoutStopSec")[0]) > 2 * drain_s
