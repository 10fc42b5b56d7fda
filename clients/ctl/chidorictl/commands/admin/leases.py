"""`chidorictl leases`, which lists and revokes the leases that processes hold on runs."""

from typing import Annotated

from typer import Option

from chidori_common.views import shapes, wording
from chidori_proto.v1 import admin_pb2 as pb
from chidorictl.arguments.options import Json, stored_run
from chidorictl.remote import remote
from chidorictl.views.output import say, show, show_json, show_table


def leases(
    revoke: Annotated[
        str, Option(metavar="RUN", callback=stored_run, help="End this run's lease, as if its holder had died.")
    ] = "",
    json: Json = False,
) -> None:
    """List who holds which run, or revoke a lease."""
    if revoke:
        run = remote().admin.RevokeLease(pb.RevokeLeaseRequest(run_id=revoke)).run
        if json:
            show_json(shapes.summary(run))
        else:
            show(f"revoked the lease of {run.id}")
        return
    runs = remote().admin.ListLeases(pb.ListLeasesRequest()).runs
    if json:
        for run in runs:
            show_json({**shapes.summary(run), "epoch": run.epoch, "host": run.owner.host, "pid": run.owner.pid or None})
    elif runs:
        rows = (
            (run.id, wording.status(run), run.agent, str(run.epoch), run.owner.host, str(run.owner.pid)) for run in runs
        )
        show_table(("RUN", "STATUS", "AGENT", "EPOCH", "HOST", "PID"), rows)
    else:
        say("no run is leased")


COMMANDS = (leases,)
