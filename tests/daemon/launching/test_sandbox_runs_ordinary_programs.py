"""Ordinary programs work under the Landlock fallback as they do under bubblewrap."""

import pytest

from chidorid.sandbox import host
from support import toolchains

TEMPORARY_FILE = """
    public class Scratch {
      public static void main(String[] arguments) throws Exception {
        var file = java.nio.file.Files.createTempFile("scratch", null);
        System.out.println(file.startsWith(System.getenv("TMPDIR")) + " " + System.getProperty("greeting"));
      }
    }
"""


@pytest.fixture
def fallback(box):
    if host.probe("landlock").backend != "landlock":
        toolchains.skip("Landlock or libseccomp")
    box.home = box.home.rename(box.home.with_name("the daemon's home"))
    box.env["CHIDORI_HOME"] = str(box.home)
    box.configure('sandbox.backend = "landlock"')
    return box


def output_of(box, code, *flags):
    box.agent(f"import errno, socket, subprocess\ndef main():\n    {code}")
    run = box.json("run", "agent.py", "--id", "r", *flags)
    assert "landlock" in run["isolation"]
    return run["output"]


@pytest.mark.needs("java")
def test_java_makes_temporary_files_in_the_scratch_space_and_keeps_the_users_options(fallback):
    home = toolchains.path_of("java").resolve().parents[1]
    fallback.configure(f'sandbox = {{ backend = "landlock", read = ["{home}"] }}')
    fallback.write("Scratch.java", TEMPORARY_FILE)
    code = f"return subprocess.check_output(['{home}/bin/java', 'Scratch.java'], text=True)"
    fallback.env["JAVA_TOOL_OPTIONS"] = "-Dgreeting=hello"
    assert output_of(fallback, code, "--env", "JAVA_TOOL_OPTIONS") == "true hello\n"


@pytest.mark.parametrize("flags", [(), ("--env", "API_TOKEN")], ids=["to a file", "through the filter for secrets"])
def test_a_program_can_open_its_own_output_by_name(fallback, flags):
    fallback.env["API_TOKEN"] = "planted-1"
    script = "echo to-stdout >>/dev/stdout && echo to-stderr >>/dev/stderr"
    assert output_of(fallback, f"return subprocess.call({script!r}, shell=True)", *flags) == 0
    logs = fallback.ctl("logs", "r")
    assert all(text in logs.stdout + logs.stderr for text in ("to-stdout", "to-stderr"))


def test_ordinary_tools_work_in_the_scratch_space(fallback):
    fallback.write("tool.sh", "#!/bin/sh\necho ran\n")
    fallback.write(
        "work.sh",
        """
        set -e
        cp -p tool.sh "$TMPDIR" && cd "$TMPDIR"
        mkdir -m 750 made && install -m 600 tool.sh made/ && chmod -R u+x made && sed -i s/ran/worked/ made/tool.sh
        tar cf made.tar made && rm -r made && tar xpf made.tar --no-same-owner
        python -c 'import shutil; shutil.copytree("made", "copy")'
        stat -c %a copy copy/tool.sh && timeout 60 copy/tool.sh
        """,
    )
    assert output_of(fallback, "return subprocess.getoutput('sh work.sh')") == "750\n700\nworked"


def test_a_link_in_the_scratch_space_does_not_let_a_projects_file_change_its_mode(fallback):
    mode = (fallback.project / "kit.py").stat().st_mode
    script = 'ln -s "$PWD/kit.py" "$TMPDIR/link" && chmod 777 "$TMPDIR/link"'
    assert "not permitted" in output_of(fallback, f"return subprocess.getoutput({script!r})")
    assert (fallback.project / "kit.py").stat().st_mode == mode


def test_ipv6_looks_absent_so_that_programs_fall_back_to_ipv4(fallback):
    code = "try: socket.socket(socket.AF_INET6)\n    except OSError as error: return errno.errorcode[error.errno]"
    assert output_of(fallback, code) == "EAFNOSUPPORT"


def test_what_only_bubblewrap_allows_says_so(fallback):
    fallback.agent("import multiprocessing\ndef main():\n    multiprocessing.Lock()")
    assert "install bubblewrap" in fallback.json("run", "agent.py", code=1)["error"]
