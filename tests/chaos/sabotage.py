"""A daemon with one safeguard taken out, to show that the checker notices: `sabotage.py SAFEGUARD`."""

import asyncio
import os
import sys

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

from chidori_journal.storage.lmdb.garbage import LmdbCollection
from chidorid.main import main
from chidorid.maintenance.pruner import Pruner
from chidorid.persistence.committer import Committer
from chidorid.runs.journal import RunJournal
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.run import Run


def fencing():
    """Keep serving the old holder of a lease that has expired and gone to another process."""
    end_lease, is_leased_by = Lifecycle.end_lease, Run.is_leased_by

    def end_quietly(lifecycle, run, closed):
        if "heartbeats" in closed.message and run.listener:
            run.listener.process.session = run.listener = None
        end_lease(lifecycle, run, closed)

    Lifecycle.end_lease = end_quietly
    Run.is_leased_by = lambda run, token: bool(run.lease) if run.state.placement.served else is_leased_by(run, token)
    RunJournal.fence = lambda journal, epoch: None


def commit():
    """Send answers at once, and commit their writes a moment later."""
    create = Committer.__init__

    def create_lazy(committer, submit, commit_in_place, **options):
        create(committer, lambda writes: asyncio.get_running_loop().call_later(0.2, submit, writes), **options)

    Committer.__init__ = create_lazy
    RunJournal.after_commit = lambda journal, callback: asyncio.get_running_loop().call_soon(callback)


def prune():
    """Let a second prune start while a cancelled one still collects garbage, and reset the first one's live set."""
    delete, begin, sweep = Pruner.prune, LmdbCollection.begin, LmdbCollection.sweep

    async def keep_turn_only_while_asked(pruner, **options):
        if not hasattr(pruner, "requests"):
            pruner.requests, pruner._lock = asyncio.Lock(), asyncio.Semaphore(1000)
        async with pruner.requests:
            async for response in delete(pruner, **options):
                yield response

    def begin_over_another(collection):
        collection.end()
        begin(collection)

    def sweep_by_latest_notes(collection, keys):
        collection._protected = set(collection._blobs._protected or ())
        sweep(collection, keys)

    Pruner.prune = keep_turn_only_while_asked
    LmdbCollection.begin, LmdbCollection.sweep = begin_over_another, sweep_by_latest_notes


def epoch():
    """Commit under whichever epoch and holder the lease has. The lease's timer and the check of the revision stay."""
    from chidori_journal.storage.postgres import rows

    own = b"$1, $2"
    assert own in rows._COMMIT
    rows._COMMIT = rows._COMMIT.replace(own, b"(SELECT epoch FROM chidori.lease), (SELECT holder FROM chidori.lease)")


{"fencing": fencing, "commit": commit, "prune": prune, "epoch": epoch}[sys.argv.pop()]()
main()
