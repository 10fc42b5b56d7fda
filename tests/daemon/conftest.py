import psutil
import pytest

from chidorid.sandbox import host
from support import toolchains
from support.box import until


class Gates:
    """Lets a test stop a command partway. A command can write nothing outside its copy, but it can read this folder."""

    def __init__(self, box, folder):
        self._box, self.folder = box, folder
        folder.mkdir()

    def wait(self, name):
        """Return a shell line that blocks until the test opens this gate."""
        return f"sh -c 'until [ -e {self.folder}/{name} ]; do sleep 0.05; done' at-gate-{name}"

    def processes_at(self, name):
        """Return the processes that are at a gate, even those whose daemon has died."""
        found = psutil.process_iter(["cmdline", "ppid"])
        ours = (each for each in found if str(self.folder) in " ".join(each.info["cmdline"] or ()))
        waiting = {each.pid: each for each in ours if each.info["cmdline"][-1] == f"at-gate-{name}"}
        # The shell's child has the shell's command line until it has become `sleep`.
        return [each for each in waiting.values() if each.info["ppid"] not in waiting]

    def reach(self, name):
        return until(lambda: self.processes_at(name))[0]

    def open(self, name):
        (self.folder / str(name)).touch()


@pytest.fixture
def gates(box, tmp_path):
    gates = Gates(box, tmp_path / "gates")
    box.configure(f'sandbox.read = ["{gates.folder}"]')
    return gates


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, box, gates):
    """Runs a test under each kind of sandbox."""
    if request.param == "bubblewrap":
        toolchains.require("bwrap")
    elif host.probe("landlock").backend != "landlock":
        toolchains.skip("Landlock or libseccomp")
    box.configure(f'sandbox = {{ backend = "{request.param}", read = ["{gates.folder}"] }}')
    return request.param
