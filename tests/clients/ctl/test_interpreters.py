"""Which interpreter runs a Python agent."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import chidori_client

WHERE = "import sys\nprint(sys.prefix)\n"
WHERE_WITH_SDK = "import sys, chidori_client\nchidori_client.run(lambda input: sys.prefix)\n"


def make_venv(folder):
    venv.create(folder, symlinks=True)
    return next(folder.glob("lib/*/site-packages"))


def test_an_agent_runs_in_its_projects_environment_unless_that_lacks_the_sdk(shared_box, tmp_path):
    box, own = shared_box.with_project(tmp_path), tmp_path.resolve() / ".venv"
    packages = make_venv(own)
    box.write("src/script.py", WHERE)
    box.write("src/agent.py", WHERE_WITH_SDK)
    assert box.json("run", "src/script.py")["output"].strip() == str(own)

    ran = box.ctl("run", "src/agent.py")
    assert sys.prefix in ran.stdout and ran.stderr.count("note:") == 1
    assert "cannot load chidori_client" in ran.stderr and "pip install 'chidori-client @ file:" in ran.stderr

    checkout = Path(chidori_client.__file__).parents[3]
    folders = [*Path(sys.prefix).glob("lib/*/site-packages"), *(checkout / each for each in ("proto", "common"))]
    added = list(map(str, [*folders, checkout / "clients/python"]))
    (packages / "sdk_hook.py").write_text(f"import sys\nsys.path += {added}")
    (packages / "sdk.pth").write_text("import sdk_hook")
    assert box.json("run", "src/agent.py")["output"] == str(own)
    assert box.json("run", "src/agent.py", env={"VIRTUAL_ENV": sys.prefix})["output"] == sys.prefix


def test_an_environment_that_came_with_the_code_is_never_run(shared_box, tmp_path):
    for name in ("unpacked", "cloned"):
        (project := tmp_path.resolve() / name).mkdir()
        made_at = project / ".venv" if name == "cloned" else tmp_path / "elsewhere/.venv"
        (make_venv(made_at) / "mark.pth").write_text(f"import os; os.makedirs({str(tmp_path / 'ran')!r}, 0o700, True)")
        if name == "cloned":
            subprocess.run("git init -q && git add -f .venv", shell=True, cwd=project, check=True)
        else:
            shutil.move(made_at, project)
        box = shared_box.with_project(project)
        box.write("script.py", WHERE)
        ran = box.ctl("run", "script.py")
        assert sys.prefix in ran.stdout and "may have come with the code" in ran.stderr
        assert not (tmp_path / "ran").exists()


def test_no_code_of_a_project_that_is_installed_as_editable_runs_outside_the_sandbox(shared_box, tmp_path):
    (project := tmp_path.resolve() / "project").mkdir()
    box, packages = shared_box.with_project(project), make_venv(project / ".venv")
    (packages / "editable.pth").write_text(str(project))
    (packages / "hook.pth").write_text("import contextlib; exec('with contextlib.suppress(ImportError): import extra')")
    marks = [tmp_path / "sitecustomize", tmp_path / "extra"]
    for mark in marks:
        box.write(f"{mark.name}.py", f"import contextlib\nwith contextlib.suppress(OSError): open({str(mark)!r}, 'w')")
    box.write("script.py", WHERE)
    assert box.json("run", "script.py")["output"].strip() == str(project / ".venv")
    assert not any(mark.exists() for mark in marks)

    subprocess.run([project / ".venv/bin/python", "-I", "-c", ""], check=True)
    assert all(mark.exists() for mark in marks)


def test_a_resume_says_that_the_run_keeps_its_interpreter(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.write("script.py", "import not_installed")
    box.ctl("run", "script.py", "--id", "keeps-python", code=1)
    make_venv(tmp_path / "other")
    ran = box.ctl("resume", "keeps-python", "--retry-failed", env={"VIRTUAL_ENV": str(tmp_path / "other")}, code=1)
    assert f"the run keeps {sys.prefix}/bin/python" in ran.stderr
