"""Operations that send a run a signal, and wait for its reply."""

import asyncio
from contextlib import suppress

from chidori_common.redaction.placeholders import unescape_json
from chidori_journal.errors import NoReply, NotFound, TimedOut
from chidori_proto.v1 import runs_pb2 as pb
from chidorid.operations.access import APPROVERS, BROWSERS, Guard, Operations, Principal, operation
from chidorid.operations.lookup import RunLookup
from chidorid.operations.rules.signalling import NewSignal, Signalling
from chidorid.operations.views.runs import RunViews
from chidorid.runs.asks import Asks
from chidorid.runs.run import Run

# No commit of the run announces that it was deleted or that a token was revoked, so an asker also looks this often.
_RECHECK_S = 1


class SignalOperations(Operations):
    """Sends signals. Of several with the same non-empty key, only the first reaches the run.

    A browser is told the run's status and the reply, and never why the run waits or has failed.
    """

    def __init__(self, guard: Guard, *, runs: RunLookup, views: RunViews, signalling: Signalling, asks: Asks) -> None:
        super().__init__(guard)
        self._runs = runs
        self._views = views
        self._signalling = signalling
        self._asks = asks

    @operation(APPROVERS | BROWSERS, needs_writable_store=True)
    async def signal(self, caller: Principal, run_id: str, signal: NewSignal) -> pb.SignalResponse:
        run = await self._runs.find(caller, run_id)
        is_new = self._signalling.deliver(run, self._signalling.check(caller, signal))
        return pb.SignalResponse(run=await self._view(caller, run), duplicate=not is_new)

    @operation(APPROVERS | BROWSERS, needs_writable_store=True)
    async def ask(self, caller: Principal, run_id: str, signal: NewSignal, *, timeout_ms: int) -> pb.AskResponse:
        """Send a signal that expects a reply, and return the reply once it is on disk. A timeout of 0 means none."""
        run, checked = await self._runs.find(caller, run_id), self._signalling.check(caller, signal)
        is_new = self._signalling.deliver(run, checked)
        await run.journal.synced()
        try:
            async with asyncio.timeout(timeout_ms / 1000 or None):
                run = await self._until_closed(caller, run, checked.reply_to)
        except TimeoutError:
            view = self._views.of(await self._views.committed_state(run), with_waits=False)
            why = (not caller.scope and (view.stuck.reason or view.reason)) or f"it is {run.status}"
            raise TimedOut(
                f"run {run.id} has not replied to {checked.name} in time ({why}); "
                "it still has the signal, so ask again with the same key"
            ) from None
        state = self._asks.state_of(run, checked.reply_to)
        why_none = _why_no_reply(caller, run, checked.name, is_open=state is None or state.is_open)
        view = await self._view(caller, run)
        if state is None or not state.reply:
            raise NoReply(why_none)
        return pb.AskResponse(run=view, reply=unescape_json(state.reply), duplicate=not is_new)

    async def _view(self, caller: Principal, run: Run) -> pb.Run:
        view = await self._views.once_committed(run)
        return pb.Run(id=view.id, status=view.status) if caller.scope else view

    async def _until_closed(self, caller: Principal, run: Run, ask_id: str) -> Run:
        """Wait until the ask is closed or the run has finished. Returns the run, which may have been loaded again."""
        while True:
            caller.require_not_revoked()
            if not self._runs.is_current(run):
                loaded = await self._runs.get(caller, run.id)
                if loaded is None or loaded.number != run.number:
                    raise NotFound(f"run {run.id} was deleted before it replied")
                run = loaded
            state = self._asks.state_of(run, ask_id)
            if state is None or not state.is_open or run.is_finished:
                return run
            await _next_change(run)


async def _next_change(run: Run) -> None:
    changed, watchers = asyncio.Event(), run.journal.watchers
    watchers.add(changed)
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECHECK_S):
                await changed.wait()
    finally:
        watchers.discard(changed)


def _why_no_reply(caller: Principal, run: Run, name: str, *, is_open: bool) -> str:
    if caller.scope:
        return f"run {run.id} is {run.status}, and did not reply to {name}"
    if not is_open:
        return f"run {run.id} took {name}, and then called continue_with without replying to it"
    if run.state.progress.failure:
        return f"run {run.id} failed without replying to {name}: {run.why_it_failed()}"
    return f"run {run.id} is {run.status}, and did not reply to {name}; see `chidorictl show {run.id}`"
