"""`chidorictl doctor`, which reports what works on the daemon's host."""

from chidori_proto.v1 import admin_pb2 as pb
from chidorictl.arguments.options import Json
from chidorictl.remote import remote
from chidorictl.views.output import show, show_json
from chidorictl.views.report import aligned

_LAYERS = {
    "bubblewrap": "no network but the proxy, a read-only view of the host, private scratch space and processes",
    "landlock": "files are limited to the project, the system and scratch space; other processes can be seen",
    "seccomp": "system calls that reach past the sandbox are refused",
    "limits": "memory, CPU time, processes, output and a deadline",
}


def doctor(json: Json = False) -> None:
    """Say what works on the daemon's host: the store, the providers and each layer of the sandbox."""
    status, sandbox = remote().admin.Status(pb.StatusRequest()), remote().admin.Sandbox(pb.SandboxRequest())
    if json:
        facts = {
            "version": status.version,
            "store_error": status.store_error or None,
            "providers": list(status.providers),
        }
        show_json(facts | {"isolation": list(sandbox.layers), "problems": list(sandbox.problems)})
        return
    layers = "\n".join(f"{layer}: {_LAYERS.get(layer, '')}" for layer in sandbox.layers)
    rows = {
        "daemon": f"{status.version}, pid {status.pid}, in {status.home}",
        "store": status.store_error or f"{status.store_bytes:,} bytes",
        "providers": ", ".join(status.providers) or "none but echo",
        "tcp": status.tcp_address or "off",
        "sandbox": layers or "none: launched agents are not isolated, and --untrusted is refused",
        "missing": "\n".join(sandbox.problems),
    }
    show(aligned(rows))


COMMANDS = (doctor,)
