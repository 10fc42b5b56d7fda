"""The daemon as a process: starting, locking, its config and its store."""

import json
import os
import pty
import shutil
import stat
from collections import namedtuple

import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from chidori_journal.errors import Invalid
from chidorid.maintenance import filesystems
from support.box import BIN, is_alive


def test_ten_commands_that_race_start_one_daemon(box):
    racers = [box.spawn("chidorictl", "daemon", "start", "--json") for _ in range(10)]
    assert len({json.loads(box.finish(racer).stdout)["pid"] for racer in racers}) == 1
    assert [json.loads(line)["event"] for line in box.log().splitlines()] == ["serving"]


def test_a_second_daemon_is_refused_and_the_first_goes_on(box):
    first = box.json("daemon", "start")
    assert f"pid {first['pid']}" in box.finish(box.spawn("chidorid"), 75).stderr
    assert box.json("daemon", "status")["pid"] == first["pid"]


def test_status_starts_nothing_and_stop_leaves_nothing(box):
    assert box.json("daemon", "status", code=1)["running"] is False
    pid = box.json("daemon", "start")["pid"]
    box.ctl("daemon", "stop")
    assert not is_alive(pid) and box.daemon is None


def test_it_serves_health_and_reflection_on_a_private_socket(box):
    shutil.rmtree(box.home)
    address = box.json("daemon", "start")["address"]
    with box.channel() as channel:
        check = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service="chidori.v1.HostCall"))
        services = ProtoReflectionDescriptorDatabase(channel).get_services()
    assert check.status == check.SERVING
    assert {"chidori.v1.HostCall", "chidori.v1.Runs", "chidori.v1.History"} <= set(services)
    for path in (box.home, os.path.dirname(address.removeprefix("unix://")), box.home / "store/data.mdb"):
        assert not stat.S_IMODE(os.stat(path).st_mode) & 0o077


@pytest.mark.parametrize("folder", ["long-" * 30, "what? 100% #1"])
def test_any_folder_works_as_home(new_box, tmp_path, folder):
    (tmp_path / folder).mkdir()
    box = new_box(tmp_path / folder)
    try:
        box.agent('async def main(input): return "ran"')
        assert box.json("run", "agent.py")["output"] == "ran"
        socket_folder = os.path.dirname(box.daemon.address.removeprefix("unix://"))
        box.ctl("daemon", "stop")
        assert not os.path.exists(socket_folder)
    finally:
        box.close()


def test_its_log_is_readable_on_a_terminal(box):
    ours, theirs = pty.openpty()
    box.spawn("chidorid", stderr=theirs)
    line = os.read(ours, 4096).decode()
    assert "serving" in line and not line.startswith("{")


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("[limits]\nvalue_byte = 1", "limits.value_byte: unknown key"),
        ("[runs\n", "line 1"),
        ("runs.lease_ttl_s = 'long'", "runs.lease_ttl_s"),
        ("providers.local.api = 'openai'", "providers.local.base_url"),
    ],
)
def test_a_bad_config_is_named(box, config, complaint):
    box.configure(config)
    assert complaint in box.error("ls")


def test_a_restart_with_a_bad_config_leaves_the_daemon_running(box):
    pid = box.json("daemon", "start")["pid"]
    box.configure("[queues.q]\nstarts_per_key = 'often'")
    assert "config.toml:2: queues.q.starts_per_key" in box.error("daemon", "restart")
    assert box.json("daemon", "status")["pid"] == pid


def test_a_config_saved_on_windows_is_read(box):
    (box.home / "config.toml").write_bytes(
        b"\xef\xbb\xbf\r\n[providers.local]\r\nbase_url = 'http://127.0.0.1:9/v1'\r\n"
    )
    assert box.json("daemon", "start")["providers"] == ["local"]


def test_a_key_that_the_daemon_lacks_is_explained(box, provider):
    box.agent('async def main(input): return await chidori.prompt("hi", model=input.get("model"))')
    assert "needs ANTHROPIC_API_KEY" in box.error("run", "agent.py", "--model", "claude-test")
    assert "no model is named" in box.json("run", "agent.py", code=1)["error"]
    box.env |= provider.env
    assert "started without OPENAI_API_KEY" in box.error("run", "agent.py", "--model", "gpt-test")
    failed = box.json("run", "agent.py", "--id", "r", "-i", "model=gpt-test", code=1)
    assert "chidorictl daemon restart" in failed["error"]
    box.ctl("daemon", "restart")
    assert box.json("resume", "r", "--retry-failed")["output"] == "ok"


def test_a_runner_from_the_config_starts_other_files(box):
    box.allow_writes()
    box.configure('runners.".sh" = ["sh", "{entry}"]')
    box.write("agent.sh", 'echo "$CHIDORI_RUN_ID" >> effects')
    box.ctl("run", "agent.sh", "--id", "r")
    assert box.effects() == ["r"]


def test_a_missing_interpreter_is_named_before_anything_starts(shared_box):
    shared_box.write("agent.rb", "#!/no/such/ruby\n")
    assert "no program '/no/such/ruby'" in shared_box.error("run", "agent.rb")


def test_a_limit_on_address_space_is_no_damage(box):
    box.agent("async def main(): return 1")
    box.ctl("run", "agent.py", "--id", "r")
    box.ctl("daemon", "stop")
    limited = ("/bin/sh", "-c", 'ulimit -v 8000000; exec "$@"', "sh", BIN / "chidorictl")
    assert "sound" in box.finish(box.spawn(*limited, "fsck")).stdout
    assert "completed" in box.finish(box.spawn(*limited, "show", "r")).stdout


def test_a_network_file_system_is_refused(tmp_path, monkeypatch):
    mount = namedtuple("Mount", "mountpoint fstype")
    mounts = [mount("/", "ext4"), mount(f"{tmp_path}/nfs", "nfs4"), mount(f"{tmp_path}/nfs/local", "xfs")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    (tmp_path / "link").symlink_to(tmp_path / "nfs")
    for name in ("nfs2", "nfs/local/home"):
        filesystems.require_local(tmp_path / name)
    for name in ("nfs/home", "link/home"):
        with pytest.raises(Invalid, match="network file system"):
            filesystems.require_local(tmp_path / name)
