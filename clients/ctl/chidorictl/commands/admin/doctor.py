"""`chidorictl doctor`, which reports what works on the daemon's host."""

from chidori_common.views import service
from chidori_proto.v1 import admin_pb2 as pb
from chidorictl.arguments.options import Json
from chidorictl.exits import Exit
from chidorictl.remote import remote
from chidorictl.views.output import show, show_json
from chidorictl.views.report import aligned
from chidorictl.views.service import daemon_line

_LAYERS = {
    "bubblewrap": "no network but the proxy, a read-only view of the host, private scratch space and processes",
    "landlock": "files are limited to the project, the system and scratch space; other processes can be seen",
    "seccomp": "system calls that reach past the sandbox are refused",
    "limits": "memory, CPU time, processes, output and a deadline",
}
_NO_STANDBY = "no standby is up, so runs stop if this daemon's host fails; start a daemon with this [store] on another"


def doctor(json: Json = False) -> Exit:
    """Say what works: the store, the providers and each layer of the sandbox. An unsafe database makes it fail."""
    status, sandbox = remote().admin.Status(pb.StatusRequest()), remote().admin.Sandbox(pb.SandboxRequest())
    shared, database = status.shared_store, pb.CheckDatabaseResponse()
    if status.HasField("shared_store"):
        database = remote().admin.CheckDatabase(pb.CheckDatabaseRequest())
        if not any(each.role == "standby" for each in shared.daemons):
            database.warnings.append(_NO_STANDBY)
    code = Exit.FAILURE if database.problems else Exit.SUCCESS
    if json:
        facts = {
            "version": status.version,
            "store_error": status.store_error or None,
            "shared_store": service.status(status)["shared_store"],
            "unsafe_settings": list(database.problems),
            "warnings": list(database.warnings),
            "providers": list(status.providers),
        }
        show_json(facts | {"isolation": list(sandbox.layers), "problems": list(sandbox.problems)})
        return code
    layers = "\n".join(f"{layer}: {_LAYERS.get(layer, '')}" for layer in sandbox.layers)
    rows = {
        "daemon": f"{status.version}, pid {status.pid}, in {status.home}",
        "store": status.store_error or f"{status.store_bytes:,} bytes",
        "database": shared.database,
        "daemons": "\n".join(map(daemon_line, shared.daemons)),
        "unsafe": "\n".join(database.problems),
        "warning": "\n".join(database.warnings),
        "providers": ", ".join(status.providers) or "none but echo",
        "tcp": status.tcp_address or "off",
        "sandbox": layers or "none: launched agents are not isolated, and --untrusted is refused",
        "missing": "\n".join(sandbox.problems),
    }
    show(aligned(rows))
    return code


COMMANDS = (doctor,)
