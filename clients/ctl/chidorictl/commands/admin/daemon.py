"""`chidorictl daemon`, which starts, stops and inspects the per-user daemon."""

import grpc
import typer

from chidori_client import errors
from chidori_client.tooling import Daemon, channels
from chidori_common.views import service
from chidori_proto.release import VERSION
from chidori_proto.v1 import admin_pb2
from chidori_proto.v1.admin_pb2_grpc import AdminStub
from chidorictl.arguments.options import Json
from chidorictl.daemon_control import own_daemon, require_valid_config, stop_daemon
from chidorictl.exits import Exit
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json
from chidorictl.views.service import daemon_line, limit_line, mirror_line, receiver_line

app = typer.Typer(help="Start, stop and inspect the daemon.", no_args_is_help=True, rich_markup_mode=None)

_NOT_ROWS = ("running", "limits", "notify", "active_address", "forwarding_error")
_ONLY_IF_ACTIVE = ("leases", "store_bytes", "providers")


@app.command()
def start(json: Json = False) -> Exit:
    """Start the daemon, if it is not running. Any other command does that too."""
    own_daemon().address()
    status(json)  # Its exit code is ignored: the daemon has started, even if its mirror is stopped.
    return Exit.SUCCESS


@app.command()
def stop(json: Json = False) -> None:
    """Stop the daemon, once the calls in flight have committed. Unfinished runs go on at its next start."""
    pid = stop_daemon(own_daemon())
    if json:
        show_json({"running": False, "pid": pid})
    else:
        show(f"stopped (pid {pid})" if pid else "not running")


@app.command()
def restart(json: Json = False) -> Exit:
    """Stop the daemon and start it again, with this shell's keys and the config as it is now."""
    daemon = own_daemon()
    require_valid_config(daemon)
    stop_daemon(daemon)
    return start(json)


@app.command()
def status(json: Json = False) -> Exit:
    """Say whether the daemon is running, without starting it. Exits with 1 if not, or if its mirror is stopped."""
    daemon = Daemon()
    announcement = None if daemon.named_address else daemon.find_if_alive()
    address = announcement.address if announcement else daemon.named_address
    if not address:
        if json:
            show_json({"running": False, "pid": None, "address": None, "home": str(daemon.home)})
        else:
            show("not running; `chidorictl daemon start` or any other command starts it")
        return Exit.FAILURE
    try:
        with channels.blocking(address, daemon.token()) as channel:
            found = AdminStub(channel).Status(admin_pb2.StatusRequest(local=True), timeout=10)
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
            raise
        raise errors.DaemonUnavailable(f"no answer from the daemon at {address}; see its log") from None
    if found.version != VERSION:
        restart = "" if daemon.named_address else f"; `chidorictl daemon restart` starts one of {VERSION}"
        say(f"note: the daemon is of release {found.version}, and chidorictl of {VERSION}{restart}")
    if json:
        show_json(service.status(found))
    else:
        fields = {name: value for name, value in service.status(found).items() if name not in _NOT_ROWS}
        fields["providers"] = ", ".join(found.providers) or "none but echo"
        if found.role == "standby":
            fields = {name: value for name, value in fields.items() if name not in _ONLY_IF_ACTIVE}
            fields |= {"forwards_to": found.active_address or None, "waiting": found.forwarding_error or None}
        fields["mirror"] = mirror_line(found.mirror) if found.HasField("mirror") else None
        fields["shared_store"] = None
        fields["database"] = found.shared_store.database or None
        rows = [*fields.items(), *(("daemon", daemon_line(each)) for each in found.shared_store.daemons)]
        rows += [("limit", limit_line(each)) for each in found.limits]
        rows += [("notify", receiver_line(each)) for each in found.receivers]
        show("\n".join(["running", *(f"{name:<12}{value}" for name, value in rows if value is not None)]))
    return Exit.FAILURE if found.mirror.stopped else Exit.SUCCESS


@app.command()
def reload(json: Json = False) -> None:
    """Have the daemon read its config and its policy ceiling again. If either is invalid, nothing changes."""
    later = list(remote().admin.Reload(admin_pb2.ReloadRequest()).needs_restart)
    if json:
        show_json({"reloaded": True, "needs_restart": later})
    elif later:
        show(f"reloaded; the change to {', '.join(later)} needs a restart")
    else:
        show("reloaded")
