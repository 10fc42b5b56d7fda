"""Starting an agent's process on a copy of its source."""

import asyncio
import os
import shlex
import shutil
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from chidori_common.no_proxy import exempting_gateway
from chidori_journal.model.state import RunState, Terms
from chidori_journal.model.values import digest
from chidori_proto.discovery import default_home
from chidorid.config import Config
from chidorid.home import Home
from chidorid.launching import output_filter
from chidorid.launching.output import Output
from chidorid.launching.programs import Program
from chidorid.redaction.vault import Vault
from chidorid.runs.registry import Engine
from chidorid.runs.run import Run
from chidorid.sandbox import monitor
from chidorid.sandbox.sandbox import Sandbox
from chidorid.sessions.messages.gateway_client import FIRST_NUMBER
from chidorid.systemd import credentials_folder

BUILD_FAILED = 206  # an exit code

UNWRAPPED = "model calls and wrapped tools are replayed, but whatever is not wrapped in a tool or step runs again"


@dataclass(frozen=True, slots=True)
class Job:
    run_id: str
    program: Program
    env: Mapping[str, str] = field(repr=False)
    output: Output
    isolate: bool
    token: str = ""
    arguments: tuple[str, ...] = ()  # in their stored form
    note: str = ""
    vault: Vault = field(default_factory=Vault)


class Launcher:
    def __init__(self, engine: Engine, home: Home, address: str) -> None:
        self._engine = engine
        self._home = home
        self._address = address
        self._in_use: Counter[str] = Counter()  # copies of sources, by their processes
        self.configure(engine.config)

    def configure(self, config: Config) -> None:
        files = (*(secret.file for secret in config.secrets.values()), config.tcp.key if config.tcp else "")
        private = [
            self._home.path,
            default_home(),
            credentials_folder(),
            config.path,
            *map(config.beside, filter(None, files)),
        ]
        self.sandbox = Sandbox(config.sandbox, [path for path in private if path])

    def is_in_use(self, source_id: str) -> bool:
        return source_id in self._in_use

    def refusal(self, terms: Terms, *, must_isolate: bool = False) -> str:
        """Why a run may not be launched on these terms, if it may not."""
        if self._engine.config.sandbox.required and not terms.isolate:
            return "the daemon's config requires the sandbox (sandbox.required); leave out --no-isolate"
        if terms.profile == "untrusted" and not terms.isolate:
            return "an untrusted run needs the sandbox; leave out --no-isolate, and unset CHIDORI_ISOLATE"
        is_needed = must_isolate or self._engine.config.sandbox.required or terms.profile == "untrusted"
        if is_needed and not self.sandbox.support.layers:
            return f"this run needs a sandbox, and there is none: {'; '.join(self.sandbox.support.problems)}"
        return ""

    def isolates(self, state: RunState) -> bool:
        return state.terms.isolate or state.must_isolate or self._engine.config.sandbox.required

    def layers(self, *, isolate: bool) -> tuple[str, ...]:
        return self.sandbox.support.layers if isolate else ()

    def output(self, name: int | str) -> Output:
        return Output(self._home.output / f"{name}.log")

    def job_of(self, run: Run, token: str) -> Job:
        state = run.state
        assert state.launch
        program = Program(run.versions.source(state.candidate or run.versions.head_tree()), state.launch)
        note = "the agent starts again" * (state.epoch > 1) + f"; {UNWRAPPED}" * has_unwrapped_code(run)
        if state.has_main:
            self.output(state.number).merge()
        return Job(
            run.id,
            program,
            self._engine.environments.passed(state),
            self.output(state.number),
            self.isolates(state),
            token,
            state.arguments,
            note,
            run.vault,
        )

    def spawn(self, job: Job, exited: Callable[[int], None]) -> int:
        """Returns the pid. `exited` is called on the loop, with the exit code or minus the signal."""
        launch, root = job.program.launch, self._check_out(job.program)
        # A deploy may have removed the folder; the run must be able to finish all the same.
        folder = launch.working_folder if os.path.isdir(launch.working_folder) else root
        command = self._engine.runners.command(job.program.source, launch, root, self._home.cache)
        argv = [*command.argv, *map(job.vault.reveal_text, job.arguments)]
        env, sandboxed = self._environment(job, root) | dict(command.env), None
        if self.layers(isolate=job.isolate):
            projects, read = (
                (launch.source_root, launch.working_folder),
                (root, self._home.socket_folder, *command.read),
            )
            sandboxed = self.sandbox.wrap(
                argv,
                env=env,
                folder=str(folder),
                projects=projects,
                read=read,
                scratch_in=self._home.scratch,
                gateway=(self._engine.gateway_port, str(self._home.gateway_socket)),
            )
            argv, env = sandboxed.argv, sandboxed.env
        if command.build:
            argv = ["/bin/sh", "-c", f'{shlex.join(command.build)} >&2 || exit {BUILD_FAILED}; exec "$@"', "sh", *argv]
        job.output.start(job.note)
        with (
            output_filter.opened(job.output, job.vault.for_output()) as streams,
            sandboxed.spec if sandboxed else nullcontext(),
        ):
            # In a session of its own, so that it outlives a crash of the daemon.
            process = subprocess.Popen(
                argv,
                cwd=folder,
                env=env | ({monitor.OUTPUT_FILES: " ".join(map(str, streams.files))} if sandboxed else {}),
                pass_fds=[sandboxed.spec.fileno(), *streams.files] if sandboxed else [],
                stdin=subprocess.DEVNULL,
                stdout=streams.stdout,
                stderr=streams.stderr,
                start_new_session=True,
            )
        loop = asyncio.get_running_loop()
        self._in_use[root.name] += 1

        def ended(code: int) -> None:
            self._in_use -= Counter([root.name])
            exited(code)

        def reap() -> None:
            code = process.wait()
            streams.drain()
            if sandboxed and sandboxed.scratch:
                shutil.rmtree(sandboxed.scratch, ignore_errors=True)
            with suppress(RuntimeError):  # The daemon is stopping.
                loop.call_soon_threadsafe(ended, code)

        threading.Thread(target=reap, name=f"agent {process.pid}", daemon=True).start()
        return process.pid

    def _environment(self, job: Job, root: Path) -> dict[str, str]:
        launch, env = job.program.launch, dict(self._engine.environments.inherited)
        if launch.python:
            env["PATH"] = f"{Path(launch.python).parent}:{env.get('PATH', '/usr/bin:/bin')}"
        return {
            **env,
            "PYTHONUNBUFFERED": "1",
            "GRPC_ENABLE_FORK_SUPPORT": "0",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",  # It would send the run's token to OpenAI.
            **job.env,
            **self._gateway(job),
            "PYTHONHASHSEED": "0",  # so that sets iterate in the same order on replay
            "CHIDORI_ADDR": self._address,
            "CHIDORI_RUN_ID": job.run_id,
            "CHIDORI_RUN_TOKEN": job.token,
            "CHIDORI_SOURCE_ROOT": launch.source_root or str(root),
            "CHIDORI_PINNED_ROOT": str(root),
        }

    def _gateway(self, job: Job) -> dict[str, str]:
        """A provider is reached through it, unless the run was given another base URL on purpose."""
        url = self._engine.gateway_url
        env = {"CHIDORI_GATEWAY_URL": url, **exempting_gateway(job.env)}
        for provider, base_url in (("OPENAI", f"{url}/v1"), ("ANTHROPIC", url)):
            if f"{provider}_BASE_URL" not in job.env:
                env |= {f"{provider}_BASE_URL": base_url, f"{provider}_API_KEY": job.token}
        return env

    def _check_out(self, program: Program) -> Path:
        source = program.source
        root = self._home.sources / source.id
        for name, blob_id in source.tree.files.items():
            path = root / name
            # Checked on every launch: the copy is not synced, and anything could have changed it.
            if not path.is_file() or digest(path.read_bytes()) != blob_id:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(source.contents[name])
                path.chmod(0o700)
        return root


def has_unwrapped_code(run: Run) -> bool:
    """Whether it is being resumed, and its effects may not all go through the daemon."""
    visits = (record for record in run.journal.ledger.top_level if record.begin.number >= FIRST_NUMBER)
    return run.state.epoch > 1 and (not run.state.has_main or any(visits))
