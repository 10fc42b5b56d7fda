"""What `chidorictl init` writes and refuses. tests/distribution/test_new_projects.py installs and runs the projects."""

import hashlib
import json
import os
import subprocess
import zipfile

import pytest

from chidori_client.errors import ChidoriError
from chidori_common import sdk_origin
from chidori_proto.release import VERSION
from chidorictl.scaffold import origins, project, supplies
from chidorictl.scaffold.languages import Language

DAEMON, CLIENT = (f"{name}-{VERSION}-py3-none-any.whl" for name in ("chidorid", "chidori_client"))
TARBALL = f"chidori-client-{VERSION}.tgz"
SERVER = "https://git.example.invalid/chidorid.git"


@pytest.fixture
def dist(tmp_path):
    """A folder with the names that `make dist` writes. `init` copies the packages, and does not open them."""
    versions = tmp_path / "my dist/go/chidori.invalid/chidori/@v"
    versions.mkdir(parents=True)
    for name in (DAEMON, CLIENT, TARBALL):
        (tmp_path / "my dist" / name).write_text(name)
    with zipfile.ZipFile(versions / f"v{VERSION}.zip", "w") as archive:
        for name in ("go.mod", "calls.go", "calls_test.go", "../outside.go", "/absolute.go"):
            archive.writestr(f"chidori.invalid/chidori@v{VERSION}/{name}", name)
    return tmp_path / "my dist"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def sources(folder):
    """Return where a project says that its daemon and its SDK come from."""
    files = contents(folder)
    daemon = files[".github/requirements.txt"].splitlines()[-1]
    if "package.json" in files:
        return daemon, json.loads(files["package.json"])["dependencies"]["chidori-client"]
    if "go.mod" in files:
        return daemon, files["go.mod"].partition("=> ")[2].partition("\n")[0]
    return daemon, files["requirements.txt"].splitlines()[-1]


@pytest.mark.parametrize("language", Language)
def test_a_recording_is_of_its_template_as_it_is_now(language):
    files = project.template(language)
    recorded = json.loads(files["runs/kettle/manifest.json"])["source"]
    code = [name for name in files if name.partition(".")[0] in ("agent", "shop") and "test" not in name]
    assert len(code) == 2
    for name in code:
        assert recorded[name] == hashlib.sha256(files[name]).hexdigest()[:40], "run scripts/record-templates"


@pytest.mark.parametrize(
    ("language", "sdk", "copies"),
    [
        ("python", f"./third_party/{CLIENT}", {CLIENT}),
        ("typescript", f"file:third_party/{TARBALL}", {TARBALL}),
        ("go", "./third_party/chidori", {"chidori/go.mod", "chidori/calls.go"}),
    ],
)
def test_local_packages_are_copied_so_that_no_path_of_this_machine_is_needed(box, dist, language, sdk, copies):
    report = box.json("init", "new one", "-l", language, "--from", dist)
    folder = box.project / "new one"
    assert sources(folder) == (f"./third_party/{DAEMON}", sdk)
    assert set(contents(folder / "third_party")) == {".gitignore", DAEMON, *copies}
    assert sorted(contents(folder)) == report["files"] and report["next"][0] == "cd 'new one'"
    assert not [
        name for name, text in contents(folder).items() if str(dist.parent) in text or str(project.TEMPLATES) in text
    ]
    assert not box.log()


@pytest.mark.needs("git")
def test_a_repository_on_a_server_is_named_with_its_commit(box):
    for name in ("clients/python/chidori_client/__init__.py", "clients/go/go.mod", "LICENSE"):
        box.write(f"server/{name}", "")
    script = "git init -qb trunk && git add . && git -c user.name=a -c user.email=a@b commit -qm a && git rev-parse @"
    commit = subprocess.check_output(script, shell=True, cwd=box.project / "server", text=True).strip()
    box.write("gitconfig", f'[url "{(box.project / "server").as_uri()}"]\ninsteadOf = {SERVER}\n')
    box.env |= {"GIT_CONFIG_GLOBAL": str(box.project / "gitconfig"), "PATH": os.environ["PATH"]}
    for language, revision, sdk in [
        ("python", "", f"chidori-client @ git+{SERVER}@{commit}#subdirectory=clients/python"),
        ("typescript", "@trunk", f"git+{SERVER}#{commit}"),
        ("go", f"@{commit}", "./third_party/chidori"),
    ]:
        box.ctl("init", language, "-l", language, "--from", SERVER + revision)
        assert sources(box.project / language) == (f"chidorid @ git+{SERVER}@{commit}", sdk)
    assert "git fetch" in box.ctl("init", "none", "--from", f"{SERVER}@nothing", code=1).stderr
    assert not (box.project / "none").exists()


def test_nothing_is_overwritten(box, dist):
    box.write("README.md", "mine")
    (box.project / "agent.py").symlink_to("elsewhere")
    box.write("runs", "a file")
    before = sorted(os.listdir(box.project))
    assert "overwrite agent.py, runs," in box.error("init", "--from", dist)
    assert sorted(os.listdir(box.project)) == before

    (box.project / "agent.py").unlink()
    (box.project / "runs").unlink()
    assert "README.md exists" in box.ctl("init", "--from", dist).stderr
    assert (box.project / "README.md").read_text() == "mine"
    box.ctl("verify", "agent.py", "kettle", "--runs-dir", "runs")


def test_a_failed_write_takes_back_only_its_own_files(tmp_path):
    (tmp_path / "late").write_text("mine")
    with pytest.raises(ChidoriError, match="late: File exists"):
        project.write(tmp_path, {"a/b/c": b"", "late": b"theirs"})
    assert os.listdir(tmp_path) == ["late"] and (tmp_path / "late").read_text() == "mine"


def test_an_origin_that_is_unknown_incomplete_or_secret_is_refused(monkeypatch, dist):
    monkeypatch.setattr(sdk_origin, "find", lambda: sdk_origin.Origin("unknown", ""))
    for given, advice in [("", "give --from"), ("chidorid", "takes"), ("https://hunter2@a.invalid/b", "credentials")]:
        with pytest.raises(ChidoriError, match=advice) as raised:
            origins.choose(given)
        assert "hunter2" not in str(raised.value)
    assert origins.choose("git@a.invalid:b/c.git@v1") == sdk_origin.Origin("git", "ssh://git@a.invalid/b/c.git", "v1")
    (dist / CLIENT).unlink()
    with pytest.raises(ChidoriError, match="make dist"):
        supplies.gather(origins.choose(str(dist)), Language.PYTHON)
