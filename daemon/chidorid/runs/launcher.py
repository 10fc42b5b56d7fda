"""Starting an agent's process on its pinned source."""

import asyncio
import os
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

from chidori_journal.state import Launch, RunState
from chidori_journal.values import digest
from chidorid.home import Home
from chidorid.runs.run import Run


class Launcher:
    def __init__(self, home: Home, address: str) -> None:
        self._home = home
        self._address = address

    def output_path(self, state: RunState) -> Path:
        return self._home.output / f"{state.number}.log"

    def spawn(self, run: Run, token: str, exited: Callable[[int], None]) -> int:
        """Returns the pid. `exited` is called on the loop, with the exit code or minus the signal."""
        state = run.state
        launch = state.launch
        assert launch
        root, entry = self._check_out(run)
        # A deploy may have removed the folder; the run must be able to finish all the same.
        folder = launch.working_folder if os.path.isdir(launch.working_folder) else root
        with self.output_path(state).open("ab", buffering=0) as output:
            if output.tell():
                output.write(f"[chidorid] the agent starts again (lease {state.epoch})\n".encode())
            # Its own session, and a file rather than a pipe: the agent outlives a crash of the daemon.
            process = subprocess.Popen(
                run.engine.runners.argv(root / entry, launch),
                cwd=folder,
                env=self._environment(run, launch, root, token),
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

    def _environment(self, run: Run, launch: Launch, root: Path, token: str) -> dict[str, str]:
        state, env = run.state, dict(run.engine.environments.inherited)
        if launch.python:
            env["PATH"] = f"{Path(launch.python).parent}:{env.get('PATH', '/usr/bin:/bin')}"
        return {
            **env,
            "PYTHONUNBUFFERED": "1",
            "GRPC_ENABLE_FORK_SUPPORT": "0",
            **run.engine.environments.passed(state),
            "PYTHONHASHSEED": "0",  # so that sets iterate in the same order on replay
            "CHIDORI_ADDR": self._address,
            "CHIDORI_RUN_ID": state.id,
            "CHIDORI_RUN_TOKEN": token,
            "CHIDORI_SOURCE_ROOT": launch.source_root or str(root),
            "CHIDORI_PINNED_ROOT": str(root),
        }

    def _check_out(self, run: Run) -> tuple[Path, PurePosixPath]:
        tree_id = run.state.candidate or run.versions.head_tree()
        tree, root = run.versions.tree(tree_id), self._home.sources / tree_id
        for name, blob_id in tree.files.items():
            path = root / name
            # Checked on every launch: the copy is not synced, and anything could have changed it.
            if not path.is_file() or digest(path.read_bytes()) != blob_id:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(run.journal.blob(blob_id))
                path.chmod(0o700)
        return root, PurePosixPath(tree.entry)
