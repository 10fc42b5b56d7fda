"""Starting an agent's process on a copy of its source."""

import asyncio
import shlex
import subprocess
import threading
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from chidori_common import command_runs
from chidori_common.capture import is_secret_name
from chidori_common.no_proxy import exempting_gateway
from chidori_journal.model.entries import ClockSet, Failure
from chidori_journal.model.facts import HostFolder, RunPolicy
from chidori_journal.model.state import Permissions, RunState
from chidori_journal.model.values import digest
from chidori_proto.discovery import default_home
from chidorid import known_agents
from chidorid.config import Config
from chidorid.folders import surroundings
from chidorid.folders.agent_folder import AgentFolder
from chidorid.home import Home
from chidorid.host_paths import HostPaths
from chidorid.languages import go_build
from chidorid.languages.clock_files import ClockFile, time_zone
from chidorid.launching import command_setup, output_filter, standard_input
from chidorid.launching.disk_watch import DiskWatch
from chidorid.launching.output import Output
from chidorid.launching.programs import Program
from chidorid.launching.runners import Runners
from chidorid.launching.variations import Variation
from chidorid.redaction.vault import Vault
from chidorid.runs.resources.environments import Environments
from chidorid.sandbox import monitor
from chidorid.sandbox.commands import CommandSandbox
from chidorid.sandbox.confine import landlock_abi
from chidorid.sandbox.host import LANDLOCK_ABI_WITH_TCP
from chidorid.sandbox.places import Place
from chidorid.sandbox.proxy_access import ProxyAccess
from chidorid.sandbox.sandbox import Sandbox
from chidorid.systemd import credentials_folder
from chidorid.web.authority import Authority

_BUILD_FAILED = 206  # The process exits with this code if its build step fails.


@dataclass(frozen=True, slots=True)
class Project:
    """The folder on this host that a process's private copy stands for, and where the run was when it was recorded."""

    host: HostFolder | None = None
    recorded_at: str = ""
    recorded_working_folder: str = ""

    @staticmethod
    def of(state: RunState, checkout: HostFolder | None = None) -> "Project":
        """`checkout` is another folder with the run's project, as for a verification on another machine."""
        host, launch = state.inputs.host_folder, state.placement.launch
        if host is None:
            return Project()
        if host.recorded:  # Only a fixture vouches for this path, so nothing is read there.
            return Project(checkout, host.path, host.recorded.working_folder)
        return Project(checkout or host, host.path, launch.working_folder if launch else "")


@dataclass(frozen=True, slots=True)
class Job:
    """All that is needed to start one process. `arguments` are in their stored form, and `note` goes into its log."""

    run_id: str
    program: Program
    env: Mapping[str, str] = field(repr=False)
    output: Output
    isolate: bool
    token: str = ""
    arguments: tuple[str, ...] = ()
    note: str = ""
    vault: Vault = field(default_factory=Vault)
    project: Project = Project()
    warn: Callable[[str], None] = lambda message: None
    clock_start: ClockSet | None = None
    input: bytes = field(default=b"", repr=False)  # This is the run's stored input, which may hold standard input.
    discards_writes: bool = False  # The sandbox lets the agent write to its real project, and then drops what it wrote.
    keeps_host_unchanged: bool = False  # What the agent writes to the paths of `sandbox.write` is dropped or refused.
    variation: Variation | None = None  # Only a process of a drill has one.


class Launcher:
    """Starts agents. A process gets a checked copy of its source, only the variables meant for it, and a sandbox."""

    def __init__(
        self,
        home: Home,
        config: Config,
        environments: Environments,
        runners: Runners,
        *,
        address: str,
        gateway_port: int,
    ) -> None:
        self._home = home
        self._environments = environments
        self._runners = runners
        self._address = address
        self._gateway_port = gateway_port
        self.authority = authority = Authority(home.authority, home.certificates)
        self._proxy = ProxyAccess(gateway_port, home.gateway_socket, home.certificates, lambda: authority.variables)
        self._in_use: Counter[str] = Counter()  # This counts the processes that run on each copy of a source.
        self._disk_watch = DiskWatch()
        self.configure(config)

    def configure(self, config: Config) -> None:
        files = (*(secret.file for secret in config.secrets.values()), config.tcp.key if config.tcp else "")
        private = [
            self._home.path,
            default_home(),
            credentials_folder(),
            config.path,
            *map(config.beside, filter(None, files)),
        ]
        hidden = [path for path in private if path]
        self.sandbox = Sandbox(config.sandbox, hidden, probe_in=self._home.scratch, proxy=self._proxy)
        self.commands = CommandSandbox(self.sandbox)
        self._requires_sandbox = config.sandbox.required
        self._paths = HostPaths(config.paths)

    def is_in_use(self, source_id: str) -> bool:
        return source_id in self._in_use

    def refusal(self, policy: RunPolicy, *, must_isolate: bool = False) -> str:
        """Say why a run may not be launched under this policy, or return nothing if it may."""
        if self._requires_sandbox and not policy.isolate:
            return "the daemon's config requires the sandbox (sandbox.required); leave out --no-isolate"
        if policy.profile == "untrusted" and not policy.isolate:
            return "an untrusted run needs the sandbox; leave out --no-isolate, and unset CHIDORI_ISOLATE"
        if policy.connect and policy.isolate and self.sandbox.support.backend == "landlock":
            return "--connect needs bubblewrap, and this sandbox is Landlock; install bubblewrap, or use --no-isolate"
        is_needed = must_isolate or self._requires_sandbox or policy.profile == "untrusted"
        if is_needed and not self.sandbox.support.layers:
            return f"this run needs a sandbox, and there is none: {'; '.join(self.sandbox.support.problems)}"
        return ""

    def refusal_for_run(self, permissions: Permissions) -> str:
        """As `refusal`, for a run that exists. Such a run is put into the sandbox if that is required, not refused."""
        policy = replace(permissions.policy, isolate=self.isolates(permissions))
        return self.refusal(policy, must_isolate=permissions.must_isolate)

    def isolates(self, permissions: Permissions) -> bool:
        return permissions.policy.isolate or permissions.must_isolate or self._requires_sandbox

    def layers(self, *, isolate: bool) -> tuple[str, ...]:
        return self.sandbox.support.layers if isolate else ()

    @property
    def can_isolate_any_agent(self) -> bool:
        """Whether there is a sandbox, and an agent in it can reach the gateway."""
        backend = self.sandbox.support.backend
        return backend == "bubblewrap" or (backend == "landlock" and landlock_abi() >= LANDLOCK_ABI_WITH_TCP)

    def clock_file(self, token: str) -> ClockFile:
        return ClockFile.of(self._home.scratch, token)

    def time_zone(self, env: Mapping[str, str]) -> str:
        """Return the time zone of a process that is given these variables."""
        return time_zone({**self._environments.inherited, **env})

    def lacked_by_build(self, job: Job, code: int) -> str:
        """Return what the compiler missed on this host, if that is why a process has exited."""
        printed = job.output.tail().rpartition("[chidorid]")[2] if code == _BUILD_FAILED else ""
        found = go_build.HOST_LACKS.search(printed)
        return found[0].strip() if found else ""

    def permanent_failure(self, job: Job, code: int) -> Failure | None:
        """Return the failure of a process that has exited, if another attempt would end the same way."""
        if code == _BUILD_FAILED:
            return Failure(f"the agent could not be built: {job.output.tail().strip()}", "chidori.Crashed")
        limit = self.sandbox.limit_passed(code) if self.layers(isolate=job.isolate) else ""
        return Failure(limit, "chidori.LimitExceeded") if limit else None

    def spawn(self, job: Job, folder: AgentFolder, exited: Callable[[int], None]) -> int:
        """Start a process, and return its pid. `exited` gets its exit code, or minus the signal that killed it."""
        program = Program(job.program.source, self._paths.launch(job.program.launch))
        job = replace(job, program=program, project=replace(job.project, host=self._paths.folder(job.project.host)))
        launch, root = job.program.launch, self._check_out(job.program)
        arguments = [*map(job.vault.reveal_text, job.arguments)]
        command = self._runners.command(job.program.source, launch, root, self._home.cache, arguments)
        argv, is_command = command.argv, launch.entry == command_runs.ENTRY
        backend = self.sandbox.support.backend if job.isolate else ""
        clock = self.clock_file(job.token)
        clock.create(job.clock_start)
        needs = surroundings.Needs(
            backend,
            programs=command.programs if is_command else [argv[0], *command.programs],
            is_agent=True,
            projects=(launch.source_root, launch.working_folder),
            read=(root, self._home.socket_folder, *command.read, *clock.readable),
            write=[clock.process_counts] if backend == "landlock" else [],
            access=folder.access,
            recorded_at=job.project.recorded_at,
            may_write_host=not job.keeps_host_unchanged,
        )
        if job.variation:
            needs = job.variation.needs(needs, job.program)
        place = surroundings.arrange(self.sandbox, folder.copy.on_disk, job.project.host, needs)
        cwd, env, sandboxed = _working_folder(job, place, root), self._environment(job, root) | dict(command.env), None
        env = known_agents.variables(surroundings.agent_variables(place, env, backend), is_sandboxed=bool(backend))
        env |= clock.variables(job.clock_start, argv[0], env, job.env)
        if job.variation:
            env |= job.variation.variables(env)
        if is_command:
            env["PATH"] = command_setup.search_path(launch, place)
            argv = command_setup.command_line(argv, arguments, place, env, is_sandboxed=bool(backend))
            if backend:
                command_setup.fill_home(folder.copy.on_disk, env)
        if backend != "bubblewrap":  # The agent's code must find its files in the copy, and not in the real project.
            entry = Path(launch.source_root, launch.entry)
            argv = [str(place.in_copy(entry)) if word == str(entry) else word for word in argv]
            env["CHIDORI_SOURCE_ROOT"] = str(place.in_copy(Path(env["CHIDORI_SOURCE_ROOT"])))
        written = [*(needs.projects if job.discards_writes else ())]
        if job.keeps_host_unchanged:
            written += (each for each in self.sandbox.config.write if Path(each).is_dir())
        if written and backend == "bubblewrap" and self.sandbox.has_overlays:
            place = replace(place, throwaway=[Path(each).resolve() for each in written if each])
        if backend:
            sandboxed = self.sandbox.wrap(argv, place=place, folder=str(cwd), token=job.token)
            argv = sandboxed.argv
            if names := _hidden_key_files(place):
                job.warn(f"the sandbox keeps the agent from opening {names}; pass each variable with --env NAME")
        if command.build:
            argv = ["/bin/sh", "-c", f'{shlex.join(command.build)} >&2 || exit {_BUILD_FAILED}; exec "$@"', "sh", *argv]
        job.output.start(job.note)
        with (
            output_filter.opened(job.output, job.vault.for_output()) as streams,
            sandboxed.spec if sandboxed else nullcontext(),
            standard_input.opened(job.input, job.vault) as stdin,
        ):
            # In a session of its own, the process outlives a crash of the daemon.
            process = subprocess.Popen(
                argv,
                cwd="/" if backend == "bubblewrap" else cwd,
                umask=0o022 if job.project.recorded_at else -1,
                env=env | ({monitor.OUTPUT_FILES: " ".join(map(str, streams.files))} if sandboxed else {}),
                pass_fds=[sandboxed.spec.fileno(), *streams.files] if sandboxed else [],
                stdin=stdin,
                stdout=streams.stdout,
                stderr=streams.stderr,
                start_new_session=True,
            )
        folder.copy.process_started(process.pid, place.workspace)
        loop = asyncio.get_running_loop()
        self._in_use[root.name] += 1
        self._disk_watch.add(job.output)

        def ended(code: int) -> None:
            self._in_use -= Counter([root.name])
            self._disk_watch.discard(job.output)
            exited(code)

        def reap() -> None:
            code = process.wait()
            streams.drain()
            clock.remove()
            with suppress(RuntimeError):  # The daemon is stopping.
                loop.call_soon_threadsafe(ended, code)

        threading.Thread(target=reap, name=f"agent {process.pid}", daemon=True).start()
        return process.pid

    def _environment(self, job: Job, root: Path) -> dict[str, str]:
        launch, env = job.program.launch, dict(self._environments.inherited)
        if launch.python:
            env["PATH"] = f"{Path(launch.python).parent}:{env.get('PATH', '/usr/bin:/bin')}"
        return {
            **env,
            "PYTHONUNBUFFERED": "1",
            "GRPC_ENABLE_FORK_SUPPORT": "0",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",  # Tracing would send the run's token to OpenAI.
            **job.env,
            **self._gateway(job),
            "PYTHONHASHSEED": "0",  # Sets must iterate in the same order on replay.
            "CHIDORI_ADDR": self._address,
            "CHIDORI_RUN_ID": job.run_id,
            "CHIDORI_RUN_TOKEN": job.token,
            "CHIDORI_SOURCE_ROOT": launch.source_root or str(root),
            "CHIDORI_PINNED_ROOT": str(root),
        }

    def _gateway(self, job: Job) -> dict[str, str]:
        """Return the variables that point providers' SDKs at the gateway, unless the run has its own base URL."""
        url = gateway_url(self._gateway_port)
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
            # Each launch checks the copy, since it is not synced, and anything could have changed it.
            if not path.is_file() or digest(path.read_bytes()) != blob_id:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(source.contents[name])
                path.chmod(0o700)
        return root


def _working_folder(job: Job, place: Place, pinned: Path) -> Path:
    """Return where the process starts, as it sees the path. If the run was started in its project, that is the copy."""
    project, given = job.project, Path(job.program.launch.working_folder)
    recorded = Path(project.recorded_working_folder)
    if project.recorded_at and place.access != "none" and recorded.is_relative_to(project.recorded_at):
        inside = recorded.relative_to(project.recorded_at)
        is_mounted = any(inside.is_relative_to(mount.path) for mount in place.mounts)
        return place.workspace / inside if is_mounted or (place.work / inside).is_dir() else place.workspace
    # A deploy may have removed the folder; the run must be able to finish all the same.
    return place.in_copy((given if given.is_absolute() and given.is_dir() else pinned).resolve())


def _hidden_key_files(place: Place) -> str:
    hidden = (path for path, mode in place.view.layers() if mode == "hidden")
    return ", ".join(sorted({path.name for path in hidden if is_secret_name(path.name)}))


def gateway_url(port: int) -> str:
    return f"http://127.0.0.1:{port}"
