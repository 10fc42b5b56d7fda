"""A client and a daemon of different releases work together, or say which to upgrade."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from chidori_proto.discovery import REASON_KEY
from chidori_proto.release import VERSION
from chidori_proto.v1.host_call_pb2 import HelloRequest
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub
from support import toolchains

MAJOR, MINOR = map(int, VERSION.split(".")[:2])
NEXT = f"{MAJOR}.{MINOR + 10}.0"  # As text, this would sort before the present release.
REFUSAL = "the daemon is of release 0.0.9, and too old for this client"

PYTHON = """
    import asyncio, sys
    from chidori_client import Client, run

    async def main(input):
        return "ran"

    async def use(how):
        async with Client() as client:
            if how == "ask":
                await client.ask("r", "name", 1)
            elif how == "watch":
                await anext(client.watch("r"))
            else:
                await client.serve({"main": main})

    asyncio.run(use(sys.argv[1])) if sys.argv[1:] else run(main)
"""
TYPESCRIPT = """
    import { Client, run } from "SDK";

    const [how, main] = [process.argv[2], async () => "ran"];
    if (how === "ask") await new Client().ask("r", "name", 1);
    else if (how === "watch") await new Client().watch("r").next();
    else if (how) await new Client().serve({ main });
    else run(main);
"""


class OldDaemon(grpc.GenericRpcHandler):
    """Notes each request, and refuses it as 0.1.0 does, or else as a later release that is too old does."""

    def __init__(self):
        self.requests, self.knows_hello = [], False

    def service(self, details):
        def refuse(requests, context):
            self.requests.append((details.method, HelloRequest.FromString(next(requests)).release))
            if not self.knows_hello:
                context.abort(grpc.StatusCode.UNIMPLEMENTED, "Method not found!")
            context.set_trailing_metadata([(REASON_KEY, "REASON_DAEMON_TOO_OLD")])
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, REFUSAL)

        return grpc.stream_stream_rpc_method_handler(refuse)


@pytest.fixture
def refused(box):
    """Return a check that a command says what to upgrade, and sends an old daemon nothing but its greeting."""
    daemon = OldDaemon()
    server = grpc.server(ThreadPoolExecutor(1), [daemon])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()

    def check(*argv, knows_hello=False, launched=False):
        daemon.requests, daemon.knows_hello = [], knows_hello
        env = {"CHIDORI_ADDR": address} | ({"CHIDORI_RUN_TOKEN": "token"} if launched else {})
        said = box.finish(box.spawn(*argv, env=env), 1).stderr
        assert re.search(REFUSAL if knows_hello else f"too old .* release {VERSION}; upgrade chidorid", said), said
        assert set(daemon.requests) == {("/chidori.v1.HostCall/Hello", VERSION)}

    yield check
    server.stop(None).wait()


def test_a_daemon_serves_its_own_series_and_earlier_ones_without_a_token(shared_box):
    shared_box.ctl("daemon", "start")
    with shared_box.channel("") as channel:
        hello = HostCallStub(channel).Hello
        for release in ("0.1.0", VERSION, f"{MAJOR}.{MINOR}.99", f"{MAJOR}.{MINOR}"):
            assert hello(HelloRequest(release=release)).release == VERSION
        for release, reason, message in (
            (NEXT, "REASON_DAEMON_TOO_OLD", f"upgrade chidorid to {MAJOR}.{MINOR + 10} or later"),
            ("", "REASON_INVALID", "is not a release"),
            ("9" * 5000 + ".0", "REASON_INVALID", "is not a release"),
        ):
            with pytest.raises(grpc.RpcError) as raised:
                hello(HelloRequest(release=release))
            assert dict(raised.value.trailing_metadata())[REASON_KEY] == reason
            assert message in raised.value.details()


@pytest.mark.slow
def test_chidorictl_and_the_python_sdk_name_a_daemon_that_is_too_old(box, refused):
    box.write("agent.py", PYTHON)
    refused("chidorictl", "run", "agent.py")
    refused("chidorictl", "ls", knows_hello=True)
    refused("python", "agent.py", knows_hello=True)
    refused("python", "agent.py", launched=True)
    for how in ("ask", "watch", "serve"):
        refused("python", "agent.py", how)


@pytest.mark.slow
@pytest.mark.needs("node")
def test_the_typescript_sdk_names_a_daemon_that_is_too_old(box, refused):
    node, sdk = toolchains.path_of("node"), toolchains.ROOT / "clients/typescript"
    box.env |= toolchains.environment("node")
    subprocess.run([sdk / "scripts/setup"], check=True)
    box.write("agent.mjs", TYPESCRIPT.replace("SDK", (sdk / "dist/index.js").as_uri()))
    refused(node, "agent.mjs", knows_hello=True)
    refused(node, "agent.mjs", launched=True)
    for how in ("ask", "watch", "serve"):
        refused(node, "agent.mjs", how)


@pytest.mark.slow
@pytest.mark.needs("go")
def test_the_go_sdk_names_a_daemon_that_is_too_old(box, refused):
    box.env |= toolchains.environment("go") | {"CGO_ENABLED": "0"}
    program, module = box.project / "agent", toolchains.ROOT / "tests/conformance/agents/go"
    box.finish(
        box.spawn(toolchains.path_of("go"), "build", "-C", module, "-buildvcs=false", "-ldflags=-w", "-o", program, ".")
    )
    refused(program, knows_hello=True)
    refused(program, launched=True)
