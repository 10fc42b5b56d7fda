"""What the scenarios run on: a daemon, a fake web site and model, and a project with each SDK's agent."""

import json
import subprocess
import sys
from itertools import count
from pathlib import Path

from chidori_proto.v1.history_pb2_grpc import HistoryStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from chidorictl import agents
from chidorid import wire
from chidorid.home import Home
from chidorid.launching.programs import Program
from chidorid.launching.runners import Runners
from conformance.scenario import Scenario
from conformance.scenario_run import ScenarioRun
from support import toolchains
from support.box import kill
from support.provider import calls_tool, fails, says
from support.site import Site


def install(sdk, project):
    """Install an SDK's agent in a subfolder of the project, and return the path of its entry file."""
    folder = project / sdk
    folder.mkdir()
    setup = Path(__file__).parent / "agents" / sdk / "setup"
    done = subprocess.run([setup, folder], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder / done.stdout.splitlines()[-1]


def _model(page):
    last = json.loads(page.body)["messages"][-1]
    if last["role"] == "tool":
        says(f"the tool said {last['content']}")(page)
    elif last["content"].startswith("refuse"):
        fails(400, "not today")(page)
    else:
        calls_tool("shout", json.dumps({"text": last["content"]}))(page)


class Harness:
    """Takes over a box and closes it. Each SDK's agent is installed and built when a test first needs it."""

    def __init__(self, box, config):
        self.box, self.site = box, Site()
        self.site.pages["/v1/chat/completions"] = _model
        self.site.pages["/busy"] = lambda page: page.reply(b"busy", 503)
        self.box.env |= toolchains.environment("node", "go")
        self.box.env |= {"OPENAI_BASE_URL": f"{self.site.url}/v1", "OPENAI_API_KEY": "sk-test-conformance"}
        self.box.env |= {"ANTHROPIC_BASE_URL": self.site.url, "ANTHROPIC_API_KEY": "sk-test-conformance"}
        server = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
        self.box.allow_writes()  # Agents in every language report through files.
        self.box.configure(f"mcp.desk.command = {json.dumps(server)}\n{config}")
        self._numbers, self._entries, self._agents, self._recordings = count(1), {}, {}, {}
        self.start_daemon()
        self.entry("python")  # Every SDK's agent branches into this one.

    def start_daemon(self):
        self.box.ctl("daemon", "start")
        self._channel = self.box.channel()
        self.runs, self.history = RunsStub(self._channel), HistoryStub(self._channel)

    def kill_daemon(self):
        self._channel.close()
        kill(self.box.daemon.pid)

    def entry(self, sdk):
        if sdk not in self._entries:
            self._entries[sdk] = install(sdk, self.box.project)
        return self._entries[sdk]

    def agent(self, sdk):
        """Return the source and the launch settings of an SDK's agent, as `chidorictl run` would send them."""
        if sdk not in self._agents:
            _, launch = self._agents[sdk] = agents.load(self.entry(sdk))
            launch.working_folder, launch.python = str(self.box.project), sys.executable
            self.new_run(sdk, Scenario([])).launch().finish(timeout=110)  # Whatever must be built is built here.
        return self._agents[sdk]

    def new_run(self, sdk, scenario):
        return ScenarioRun(self, sdk, scenario, f"RUN-{next(self._numbers):04}")

    def recording(self, sdk, scenario):
        """Return a finished run of the scenario. Tests share it, so they must leave it as it is."""
        if (sdk, scenario.name) not in self._recordings:
            self._recordings[sdk, scenario.name] = self.new_run(sdk, scenario).launch().finish()
        return self._recordings[sdk, scenario.name]

    def spawn(self, sdk, token, address=None):
        """Start the agent with the command that the daemon would use, but as a process that the daemon cannot kill."""
        argv, env = self._command(sdk, address)
        return self.box.spawn(*argv, env=env | {"CHIDORI_RUN_ID": token.partition(":")[0], "CHIDORI_RUN_TOKEN": token})

    def spawn_attached(self, sdk, run, address):
        """Start the agent with no lease, so that it starts the run by itself."""
        argv, env = self._command(sdk, address)
        flags = ("--id", run.id, "-i", f"folder={run.folder}")
        return self.box.spawn(*argv, *flags, env=env | {"CHIDORI_TOKEN": self.box.token})

    def _command(self, sdk, address):
        runners, home = Runners({}), Home(self.box.home)
        files, launch = self.agent(sdk)
        source = wire.source_in(files)
        program = Program(source, wire.launch_in(launch, source))
        pinned = home.sources / program.source.id
        command = runners.command(program.source, program.launch, pinned, home.cache, ())
        env = {
            **command.env,
            "CHIDORI_ADDR": address or self.box.daemon.address,
            "CHIDORI_SOURCE_ROOT": program.launch.source_root,
            "CHIDORI_PINNED_ROOT": str(pinned),
        }
        return command.argv, env

    def close(self):
        self._channel.close()
        self.site.close()
        self.box.close()
