"""Starting an agent's process on its pinned source."""

import asyncio
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from chidori_journal.errors import Invalid
from chidori_journal.state import Launch, RunState
from chidori_journal.values import digest
from chidorid.home import Home
from chidorid.runs.run import Run

_RUNNERS = {".py": ["{python}", "-P", "-m", "chidori_client.pinned", "{entry}"]}

# An agent gets these from the daemon, and what `--env` names. It never gets the providers' keys unasked.
_INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TZ", "TMPDIR", "SSL_CERT_FILE")


class Launcher:
    def __init__(self, home: Home, address: str, runners: Mapping[str, list[str]], environ: Mapping[str, str]) -> None:
        self._home = home
        self._address = address
        self._runners = _RUNNERS | dict(runners)
        self._environ = environ
        self._passed: dict[str, dict[str, str]] = {}  # `--env` values by run; they may be secrets

    def check(self, launch: Launch) -> None:
        """Refuse at the start what could never be launched."""
        for folder in (launch.source_root, launch.working_folder):
            if "\0" in folder or not Path(folder).is_absolute():
                raise Invalid(f"the folder {folder!r} must be an absolute path")
        for name in launch.env_names:
            if not name or "=" in name or "\0" in name:
                raise Invalid(f"{name!r} is not the name of an environment variable")
        program = self._argv(Path(launch.entry), launch)[0]
        if program != launch.entry and ("\0" in program or not shutil.which(program)):
            raise Invalid(f"cannot run {launch.entry}: the daemon finds no program {program!r}")

    def remember_env(self, state: RunState, env: Mapping[str, str]) -> None:
        names = state.launch.env_names if state.launch else ()
        if given := {name: env[name] for name in names if name in env}:
            self._passed[state.id] = self._passed.get(state.id, {}) | given

    def forget_env(self, run_id: str) -> None:
        self._passed.pop(run_id, None)

    def missing_env(self, state: RunState) -> list[str]:
        assert state.launch
        return [name for name in state.launch.env_names if name not in self._passed_env(state)]

    def output_path(self, state: RunState) -> Path:
        return self._home.output / f"{state.number}.log"

    def spawn(self, run: Run, token: str, exited: Callable[[int], None]) -> int:
        """Returns the pid. `exited` is called on the loop, with the exit code or minus the signal."""
        state = run.state
        launch = state.launch
        assert launch
        root, entry = self._check_out(run)
        # A deploy may have removed the folder; the run must be able to finish all the same.
        folder = launch.working_folder if Path(launch.working_folder).is_dir() else root
        with self.output_path(state).open("ab", buffering=0) as output:
            if output.tell():
                output.write(f"[chidorid] the agent starts again (lease {state.epoch})\n".encode())
            # Its own session, and a file rather than a pipe: the agent outlives a crash of the daemon.
            process = subprocess.Popen(
                self._argv(root / entry, launch),
                cwd=folder,
                env=self._environment(state, launch, root, token),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        loop = asyncio.get_running_loop()

        def reap() -> None:
            code = process.wait()
            with suppress(RuntimeError):  # The daemon is stopping.
                loop.call_soon_threadsafe(exited, code)

        threading.Thread(target=reap, name=f"agent {process.pid}", daemon=True).start()
        return process.pid

    def _argv(self, entry: Path, launch: Launch) -> list[str]:
        if entry.suffix not in self._runners:
            raise Invalid(
                f"no runner for {entry.name}: there are runners for {', '.join(self._runners)}; "
                "add one under [runners] in the daemon's config"
            )
        fields = {"{python}": launch.python or sys.executable, "{entry}": str(entry)}
        return [fields.get(word, word) for word in self._runners[entry.suffix]]

    def _passed_env(self, state: RunState) -> dict[str, str]:
        # After a restart the values are gone from memory, and the daemon's own are the next best.
        names = state.launch.env_names if state.launch else ()
        own = {name: self._environ[name] for name in names if name in self._environ}
        return own | self._passed.get(state.id, {})

    def _environment(self, state: RunState, launch: Launch, root: Path, token: str) -> dict[str, str]:
        env = {name: self._environ[name] for name in _INHERITED if name in self._environ}
        if launch.python:
            env["PATH"] = f"{Path(launch.python).parent}:{env.get('PATH', '/usr/bin:/bin')}"
        return {
            **env,
            "PYTHONUNBUFFERED": "1",
            "GRPC_ENABLE_FORK_SUPPORT": "0",
            **self._passed_env(state),
            "PYTHONHASHSEED": "0",  # so that sets iterate in the same order on replay
            "CHIDORI_ADDR": self._address,
            "CHIDORI_RUN_ID": state.id,
            "CHIDORI_RUN_TOKEN": token,
            "CHIDORI_SOURCE_ROOT": launch.source_root,
            "CHIDORI_PINNED_ROOT": str(root),
        }

    def _check_out(self, run: Run) -> tuple[Path, PurePosixPath]:
        tree_id = run.state.candidate or run.head_tree()
        tree, root = run.tree(tree_id), self._home.sources / tree_id
        for name, blob_id in tree.files.items():
            path = root / name
            # Checked on every launch: the copy is not synced, and anything could have changed it.
            if not path.is_file() or digest(path.read_bytes()) != blob_id:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(run.journal.blob(blob_id))
                path.chmod(0o700)
        return root, PurePosixPath(tree.entry)
