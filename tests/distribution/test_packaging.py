"""Every part, installed outside the checkout: from what `make dist` builds, and from a git URL of the last commit."""

import json
import os
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from chidori_proto.release import VERSION
from support import toolchains
from support.pages import blocks_of, follow, run_line

ROOT = toolchains.ROOT
DAEMON_WHEEL, CLIENT_WHEEL = (f"{name}-{VERSION}-py3-none-any.whl" for name in ("chidorid", "chidori_client"))

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]

IMPORT_ALL = """
    import importlib, pathlib, sys

    for package in map(importlib.import_module, sys.argv[1:]):
        top = pathlib.Path(package.__file__).parent
        for path in top.rglob("*.py"):
            parts = path.relative_to(top.parent).with_suffix("").parts
            # The first two need pytest, and the others are programs.
            if not {"pytest_plugin", "testing", "__main__", "python_site", "standalone", "templates"} & set(parts):
                importlib.import_module(".".join(parts).removesuffix(".__init__"))
"""


def use_only(box, folder):
    """Give a box the commands in `folder`, in place of the checkout's."""
    others = toolchains.environment("node", "go", *toolchains.FOR_GATEWAY)["PATH"].partition(os.pathsep)[2]
    box.env["PATH"] = f"{folder}{os.pathsep}{others}"


def run_json(box, line):
    return json.loads(box.finish(box.spawn("/bin/sh", "-c", f"{line} --json")).stdout)


def take_advice(box, line, env=None):
    """Run a command that must fail for want of an SDK, and then the command that its error gives."""
    advice = run_line(box, f"{line} # exits with 1").rpartition(" run: ")[2]
    subprocess.run(advice, shell=True, cwd=box.project, env=os.environ | (env or {}), check=True)
    return advice


def first_block(page, language):
    return next(block for kind, block in blocks_of(ROOT / "docs" / page) if kind == language)


@pytest.fixture(scope="module")
def go_settings():
    """Go never fetches a version again, so the tests have their own cache, and remove the SDK from it first."""
    cache = ROOT / ".tools/go-modules"  # Compiled packages are reused only if their path stays the same.
    for folder in (cache / "chidori.invalid", cache / "cache/download/chidori.invalid", cache / "cache/vcs"):
        shutil.rmtree(folder, ignore_errors=True)
    own = toolchains.environment("go")
    proxies = f"file://{own.get('GOMODCACHE')}/cache/download,{own.get('GOPROXY')}"
    return {"GOMODCACHE": str(cache), "GOPROXY": proxies, "GOSUMDB": "off", "GOFLAGS": "-modcacherw"}


@pytest.fixture(scope="module", params=["dist", "git"])
def machine(request, installer, new_box, go_settings, tmp_path_factory):
    """A box that has chidorid as a tool: from the wheel by `uv tool`, or from git by pipx."""
    tools = tmp_path_factory.mktemp("tools")
    if request.param == "dist":
        places = {"UV_TOOL_DIR": tools / "venvs", "UV_TOOL_BIN_DIR": tools / "bin"}
        origin = request.getfixturevalue("dist")
        installer.run("uv", "tool", "install", origin / DAEMON_WHEEL, env=places)
    else:
        places = {"PIPX_HOME": tools, "PIPX_BIN_DIR": tools / "bin", "PIPX_MAN_DIR": tools / "man"}
        origin = ROOT.as_uri()
        installer.run("pipx", "install", "--backend", "uv", f"git+{origin}", env=places)
    box = new_box(tmp_path_factory.mktemp(request.param))
    box.env |= toolchains.environment("go") | go_settings
    use_only(box, tools / "bin")
    box.tools, box.origin = tools, str(origin)
    yield box
    box.close()


@pytest.mark.needs(*toolchains.FOR_GATEWAY)
def test_the_readme_works_with_only_the_client_in_the_agents_environment(machine, installer, tmp_path):
    box, own = machine.with_project(tmp_path), tmp_path.resolve() / ".venv"
    python = installer.venv(own, "openai", "pytest")
    box.agent("""
        import importlib.util, sys
        async def main(input):
            heavy = [name for name in ("chidorid", "lmdb", "opentelemetry") if importlib.util.find_spec(name)]
            return [sys.prefix, heavy, os.path.exists(input["outside"])]
    """, "where.py")  # fmt: skip
    where = f"where.py -i outside={box.home / 'operator.token'}"
    advice = run_line(box, f"VIRTUAL_ENV={own} chidorictl run {where} # exits with 1")
    (requirement,) = re.findall(r"run: pip install '(.*)'", advice)
    assert machine.origin in requirement
    installer.run("uv", "pip", "install", "--python", own, requirement)

    run_line(box, "chidorictl daemon stop")
    assert json.loads(box.finish(box.spawn(python, *where.split())).stdout) == [str(own), [], True]  # It starts one.
    assert run_json(box, f"chidorictl run {where}")["output"] == [str(own), [], False]

    follow(box, ROOT / "README.md")
    assert run_json(box, "chidorictl show hello")["output"] == "Hello\n"
    assert "published: " in run_line(box, "chidorictl logs first")

    box.write("test_it.py", """
        from chidori_client import chidori

        async def main(input):
            return await chidori.prompt("recorded", model="echo")

        def test_it(chidori_replay):
            assert chidori_replay(main, {}) == "recorded"
    """)  # fmt: skip
    box.finish(box.spawn(python, "-m", "pytest", "test_it.py", "--chidori-record"))
    assert any((tmp_path / "recordings/test_it").iterdir())


def test_a_tool_runs_an_agent_with_the_shells_python_or_else_with_its_own(machine, installer, tmp_path):
    box = machine.with_project(tmp_path)
    shells = installer.venv(tmp_path / "shells")
    box.env["PATH"] = f"{shells.parent}{os.pathsep}{box.env['PATH']}"
    box.write("script.py", "import sys; print(sys.prefix)")
    box.agent("import sys\ndef main(input):\n    return sys.prefix")
    assert run_json(box, "chidorictl run script.py")["output"].strip() == str(tmp_path / "shells")
    assert Path(run_json(box, "chidorictl run agent.py")["output"]).is_relative_to(machine.tools)


@pytest.mark.needs("node")
def test_the_typescript_sdk_installs_with_one_command(machine, tmp_path):
    box = machine.with_project(tmp_path)
    pins = json.loads((ROOT / "clients/typescript/package.json").read_text())["devDependencies"]
    box.write("package.json", json.dumps({"type": "module", "dependencies": {"zod": pins["zod"]}}))
    box.write("agent.ts", first_block("typescript.md", "ts"))
    start = "chidorictl run agent.ts -i topic=tides --model echo --id ts"
    quick = {"npm_config_audit": "false", "npm_config_fund": "false", "npm_config_prefer_offline": "true"}
    advice = take_advice(box, start, quick)
    assert re.fullmatch(r"npm install \S+\n", advice) and machine.origin in advice

    run_line(box, f"{start} --trusted # exits with 4")
    run_line(box, "chidorictl answer ts yes")
    assert run_json(box, "chidorictl wait ts")["output"] == {"draft": "Write a line about tides"}
    installed = tmp_path / "node_modules/chidori-client"
    manifest = json.loads((installed / "package.json").read_text())
    assert manifest["version"] == VERSION and (installed / manifest["exports"]["."]["types"]).is_file()


@pytest.mark.needs("go")
def test_the_go_sdk_installs_with_go_get(machine, go_settings, tmp_path):
    box = machine.with_project(tmp_path)
    box.write("agent.go", first_block("go.md", "go"))
    box.write("notes.md", "Tides turn.")
    start = "chidorictl run agent.go -i path=notes.md --model echo"
    advice = take_advice(box, start, go_settings)
    assert " go get chidori.invalid/chidori" in advice and machine.origin in advice

    # A first build may take longer than a box waits for a command.
    build = ["go", "build", "-o", os.devnull, "agent.go"]
    subprocess.run(build, cwd=tmp_path, env=os.environ | go_settings | {"CGO_ENABLED": "0"}, check=True)
    assert run_json(box, start)["output"] == "Summarize: Tides turn."


def test_the_wheels_hold_what_they_should_and_share_no_file(dist):
    daemon, client = (set(zipfile.ZipFile(dist / name).namelist()) for name in (DAEMON_WHEEL, CLIENT_WHEEL))
    assert not daemon & client
    packages = ("proto/chidori_proto", "common/chidori_common", "journal/chidori_journal", "daemon/chidorid")
    packed = {name.removeprefix("chidorid_bundled/") for name in daemon}
    for package in map(ROOT.joinpath, (*packages, "clients/python/chidori_client", "clients/ctl/chidorictl")):
        tracked = subprocess.check_output(["git", "ls-files", f"{package.name}/"], cwd=package.parent, text=True)
        assert tracked and not set(tracked.splitlines()) - packed
    assert "chidori_common/console/assets/console.js" in packed - client
    for name in (DAEMON_WHEEL, CLIENT_WHEEL):  # A stranger may have one of our names in the registry.
        metadata = zipfile.ZipFile(dist / name).read(f"{name.partition('-py3')[0]}.dist-info/METADATA").decode()
        assert "Requires-Dist: grpcio" in metadata and "Requires-Dist: chidori" not in metadata


def test_either_distribution_can_be_removed_from_an_environment_that_has_both(dist, installer, tmp_path):
    python = installer.venv(tmp_path / "both", ROOT, ROOT / "clients/python")

    def pip(*args):
        installer.run("pip", "--python", python, *args)

    def release_seen_by(package):
        code = f"import {package}; from chidori_proto.release import VERSION; print(VERSION)"
        return installer.run(python, "-B", "-c", code).strip()

    # Each keeps to its own release, should they differ.
    (release,) = tmp_path.glob("both/lib/*/site-packages/chidori_proto/release.py")
    release.unlink()  # It is a hard link into uv's cache.
    release.write_text("VERSION = 'other'")
    assert list(map(release_seen_by, ("chidori_client", "chidorid", "chidorictl"))) == ["other", VERSION, VERSION]

    pip("uninstall", "--yes", "chidori-client")
    assert release_seen_by("chidori_client.sync") == VERSION
    pip("install", "--no-deps", "--no-compile", dist / CLIENT_WHEEL)
    pip("uninstall", "--yes", "chidorid")
    assert release_seen_by("chidori_client.sync") == VERSION


def test_the_client_fits_beside_the_pins_of_each_real_agent(dist, installer):
    pinned = [path for path in (ROOT / "tests/real_agents/versions").iterdir() if path.suffix != ".npm"]
    assert any("aider" in path.name for path in pinned)
    for path in pinned:
        installer.run("uv", "pip", "compile", path, ROOT / "clients/python/pyproject.toml", pinned=False)


def test_the_daemon_and_the_client_work_at_their_floors(box, dist, installer):
    daemon = installer.venv_at_floors(box.home.with_name("daemon"), ROOT, dist / DAEMON_WHEEL)
    client = installer.venv_at_floors(box.project / ".venv", ROOT / "clients/python", dist / CLIENT_WHEEL)
    use_only(box, daemon.parent)
    box.write("import_all.py", IMPORT_ALL)
    box.finish(box.spawn(client, "import_all.py", "chidori_client", "chidori_common", "chidori_proto"))
    box.finish(box.spawn(daemon, "import_all.py", "chidorid", "chidorictl", "chidori_journal", "chidori_common"))

    shutil.copy(Path(__file__).with_name("at_floors.py"), box.project / "agent.py")
    expected = {"prefix": str(box.project / ".venv"), "order": [7, "2026-01-02"], "said": "Hello, Ada", "cents": 7}
    assert run_json(box, "chidorictl run agent.py --id r --trusted")["output"] == expected
    for line in ("replay agent.py r", "trace r", "report r -o r.html", "export r --fixture runs", "fsck", "--help"):
        run_line(box, f"chidorictl {line}")
    assert "see `chidorictl ls --help`" in run_line(box, "chidorictl ls --absent # exits with 2")

    # With several addresses, the client asks each daemon about its health.
    both = {"CHIDORI_ADDR": f"unix://{box.home}/absent,{box.daemon.address}", "CHIDORI_TOKEN": box.token}
    assert json.loads(box.finish(box.spawn(client, "agent.py", env=both)).stdout) == expected
