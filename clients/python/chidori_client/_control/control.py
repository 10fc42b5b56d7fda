"""The half of `Client` that a back end uses: starting runs for workers, following them and steering them."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Collection, Iterable
from contextlib import aclosing
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias, Unpack

from chidori_client import errors
from chidori_client._codec import values
from chidori_client._control import following, requests, views
from chidori_client._control.requests import Duration, Labels, NewRun, StartOptions
from chidori_client._hosting import attached
from chidori_client._net.connection import Connection
from chidori_client._net.daemon import Daemon
from chidori_client._process import is_unsafe_fork, refuse_unsafe_fork
from chidori_client._settings import provider_variables, run_policy
from chidori_client.runs import Deletion, Event, RunDetails, RunInfo, RunList, SignalReceipt, Status, Wait
from chidori_proto.v1 import runs_pb2 as pb

_Waits: TypeAlias = list[Wait]  # Inside the class, `list` is the method of that name.
_NOT_GIVEN: Any = object()
_PAGE_RUNS = 1000


class RunControl:
    """Acts on runs by their ids. A method that changes a run returns once the change is on disk.

    Each method may raise `NotFound`, `WrongState`, `InvalidCall`, `Unauthenticated`, `Forbidden` or
    `DaemonUnavailable`.
    """

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        self._daemon = Daemon(address, token)
        self._connection: Connection | None = None

    async def close(self) -> None:
        """Close the connection. Unfinished runs are left interrupted, and `run` resumes them by their ids."""
        connection, self._connection = self._connection, None
        if connection and not is_unsafe_fork():
            await connection.close()

    # Starting.

    async def start(self, agent: str, input: Any = None, *, version: str = "", **options: Unpack[StartOptions]) -> str:
        """Start a run of a deployed agent, or of one that workers serve, and return its id without waiting.

        If a run with that `id` exists, no new one is started. Besides the options of `run`, there are these:

        Args:
            queue: The `[queues.NAME]` of the daemon's config in which the run waits for its turn.
            key: Whom the run is for, such as a customer. Keys take turns, and the queue may limit each.
            priority: Runs with a higher one go first. From -1,000 to 1,000.
            after: Start no sooner than this: seconds, a `timedelta`, or text such as "10m".
            version: Only workers of this version may take the run.

        Raises:
            Busy: The queue is full, or rejects a run of this key for now.
            Conflict: The id belongs to a run with another agent or other input.
        """
        request = requests.queued_start_request(agent, input, version, options)
        return (await self._start(request, options)).run.id

    async def fork(
        self,
        id: str,
        *,
        at: int | None = None,
        new_id: str | None = None,
        model: str | None = None,
        result: Any = _NOT_GIVEN,
        reuse: bool = False,
    ) -> str:
        """Start a run that shares the calls of the run `id` before the seq `at`, and return the new run's id.

        Args:
            at: The first call to make anew. By default the fork shares no call.
            new_id: The fork's id; random by default.
            model: The model for that call, and the fork's default.
            result: The result that the call at `at` gets without running.
            reuse: Later calls that are unchanged take their recorded results.
        """
        request = pb.ForkRequest(
            run_id=id,
            at_seq=at,
            id=new_id or requests.new_id(),
            model=model,
            reuse=reuse,
            caller_variables=provider_variables(),
        )
        if result is not _NOT_GIVEN:
            if at is None:
                raise errors.InvalidCall("result needs at, the seq of the call that gets it")
            request.result = values.encode(result, "result")
        connection = await self._connect()
        try:
            await connection.request(connection.runs.Fork, request)
        except errors.Conflict:
            if new_id:  # Otherwise only a retry of this very request can have taken the id.
                raise
        return request.id

    # Reading.

    async def get(self, id: str) -> RunDetails:
        """Return a run's state, with its input, its output and what it waits for."""
        connection = await self._connect()
        return views.run_details(await connection.request(connection.runs.Get, pb.GetRequest(run_id=id)))

    async def list(
        self,
        *,
        labels: Labels | None = None,
        agent: str | None = None,
        status: Status | Iterable[Status] | None = None,
        since: datetime | Duration | None = None,
        limit: int | None = None,
        page: int | None = None,
    ) -> RunList:
        """Return the runs that meet every condition, newest first. Children are left out.

        Args:
            labels: The run has all of these.
            agent: The run's agent has this name.
            status: The run has this status, or one of these.
            since: The run was started at this time or later, or at most this long ago.
            limit: The most runs to return. By default all are returned.
            page: The `next_page` of an earlier result, to go on from there.
        """
        if limit is not None and limit < 1:
            raise errors.InvalidCall("limit must be at least 1")
        connection, found = await self._connect(), RunList()
        request = pb.ListRequest(filter=requests.run_filter(labels, agent, status, since), page_token=page)
        while True:
            request.page_size = _PAGE_RUNS if limit is None else min(limit - len(found), _PAGE_RUNS)
            response = await connection.request(connection.runs.List, request)
            found.extend(map(views.run_info, response.runs))
            request.page_token = response.next_page_token
            if not request.page_token or len(found) == limit:
                found.next_page = request.page_token or None
                return found

    async def inbox(
        self, *, labels: Labels | None = None, agent: str | None = None, since: datetime | Duration | None = None
    ) -> _Waits:
        """Return what needs a person, oldest first: questions, approvals, calls in doubt, budgets and stuck runs."""
        connection, found = await self._connect(), []
        run_filter = requests.run_filter(labels, agent, since=since)
        request = pb.ListRequest(filter=run_filter, waiting_for_person=True, page_size=_PAGE_RUNS)
        while True:
            response = await connection.request(connection.runs.List, request)
            found += [wait for run in response.runs for wait in views.inbox_items(run)]
            request.page_token = response.next_page_token
            if not request.page_token:
                return sorted(found, key=lambda wait: wait.since)

    async def watch(self, id: str, *, since: int = 1, functions: Collection[str] = ()) -> AsyncGenerator[Event, None]:
        """Yield a run's streamed text, calls and statuses, with those of its children, until it has finished.

        The watch rejoins by itself if the daemon restarts. A reply that was being streamed then gets a `reset` event,
        and comes again from its start.

        Args:
            since: The `position` of an event or of `get`. By default the watch begins with the run's first call.
            functions: Report only the calls of these functions, such as `["prompt", "tool"]`.
        """
        if since < 1:
            raise errors.InvalidCall("since must be the position of an event, which is at least 1")
        names = [functions] if isinstance(functions, str) else functions
        async with aclosing(following.watch(await self._connect(), id, since, names)) as events:
            async for event in events:
                yield event

    async def result(self, id: str) -> Any:
        """Wait until the run `id` has finished, through any pause. Return its output, or raise its error.

        Raises:
            RunCancelled: The run was cancelled.
            Diverged: The run has diverged.
        """
        return await attached.wait_for_output(await self._connect(), id)

    # Sending signals.

    async def signal(
        self, id: str, name: str, payload: Any = None, *, key: str | None = None, sender: str = ""
    ) -> SignalReceipt:
        """Put a signal into the mailbox of the run `id`. Of several signals with one `key`, only the first counts.

        `sender` names the person for whom it is sent, as `by` does for `approve`.
        """
        connection, request = await self._connect(), pb.SignalRequest(**_signal(id, name, payload, key, sender))
        response = await connection.request(connection.runs.Signal, request)
        return _receipt(response.run, duplicate=response.duplicate and bool(key), started=False)

    async def signal_with_start(
        self, id: str, name: str, payload: Any = None, *, start: NewRun, key: str | None = None, sender: str = ""
    ) -> SignalReceipt:
        """Send a signal as `signal` does. If there is no run `id`, start one as `start` says, in the same commit.

        Raises:
            Conflict: The run `id` has another agent. Its input may differ from that of `start`.
        """
        request = requests.queued_start_request(start.agent, start.input, start.version, start.options)
        request.id = id
        request.signal.CopyFrom(pb.SignalRequest(**_signal(id, name, payload, key, sender)))
        response = await self._start(request, start.options)
        return _receipt(response.run, duplicate=response.duplicate_signal and bool(key), started=response.created)

    async def ask(
        self,
        id: str,
        name: str,
        payload: Any = None,
        *,
        key: str | None = None,
        timeout: Duration | None = None,
        start: NewRun | None = None,
        sender: str = "",
    ) -> Any:
        """Send the run `id` a signal, and return what the agent gives to that signal's `reply`.

        Args:
            key: An idempotency key. Asking again with it sends nothing, and returns the same reply.
            timeout: How long to wait for the reply, in seconds. By default there is no limit.
            start: The run to start if there is none, as for `signal_with_start`.
            sender: As for `signal`.

        Raises:
            NoReply: The run ended, or went on with `continue_with`, without replying.
            AskTimeout: The time has passed. The run still has the signal, so ask again with the error's `key`.
        """
        timeout_ms = None if timeout is None else requests.milliseconds(timeout, "timeout")
        ask = pb.AskRequest(**_signal(id, name, payload, key, sender))
        if start:
            request = requests.queued_start_request(start.agent, start.input, start.version, start.options)
            request.id = id
            request.ask.CopyFrom(ask)
            await self._start(request, start.options)
        return values.decode(await following.await_reply(await self._connect(), ask, timeout_ms))

    # Deciding. Each of these takes a `Wait`, or a run's id with the `seq` of its request. So a decision that is sent
    # twice can never end a later request that nobody has seen: the second raises `WrongState`.

    async def answer(
        self,
        wait: Wait | str,
        text: str,
        *,
        seq: int | None = None,
        occurrence: int | None = None,
        since: datetime | None = None,
    ) -> RunInfo:
        """Answer a question. Give its `Wait`, or the run's id and the question's `seq`."""
        connection = await self._connect()
        request = pb.AnswerRequest(**requests.naming(wait, seq, occurrence, since), answer=text)
        return views.run_info((await connection.request(connection.runs.Answer, request)).run)

    async def approve(
        self,
        wait: Wait | str,
        *,
        by: str = "",
        always: bool = False,
        seq: int | None = None,
        occurrence: int | None = None,
        since: datetime | None = None,
    ) -> RunInfo:
        """Let a held call run. Give its `Wait`, or the run's id and the call's `seq`.

        Args:
            by: The person who decided. With a back end's token, the record reads `ada (via TOKEN_NAME)`.
            always: Also approve the run's other calls of the same target, now and later.
            since: With `seq`, the wait's own `since`. A later run that has the same id is then left alone.
        """
        connection = await self._connect()
        request = pb.ApproveRequest(**requests.naming(wait, seq, occurrence, since), by=by, always=always)
        return views.run_info((await connection.request(connection.runs.Approve, request)).run)

    async def deny(
        self,
        wait: Wait | str,
        *,
        reason: str = "",
        by: str = "",
        seq: int | None = None,
        occurrence: int | None = None,
        since: datetime | None = None,
    ) -> RunInfo:
        """Fail a held call with `Denied`, whose message has `reason`. The other arguments are those of `approve`."""
        connection = await self._connect()
        request = pb.ApproveRequest(**requests.naming(wait, seq, occurrence, since), deny=True, reason=reason, by=by)
        return views.run_info((await connection.request(connection.runs.Approve, request)).run)

    async def resolve(
        self,
        wait: Wait | str,
        *,
        result: Any = _NOT_GIVEN,
        retry: bool = False,
        fail: str | None = None,
        seq: int | None = None,
        occurrence: int | None = None,
        since: datetime | None = None,
    ) -> RunInfo:
        """Say what became of a call in doubt. Give its `Wait`, or the run's id and the call's `seq`, and one of these:

        Args:
            result: The call had its effect, and this is its result.
            retry: The call had no effect, so run it again.
            fail: Raise `Rejected` in the agent, with this message.
        """
        if [result is not _NOT_GIVEN, retry, fail is not None].count(True) != 1:
            raise errors.InvalidCall("give exactly one of result, retry and fail")
        connection, request = await self._connect(), pb.ResolveRequest(**requests.naming(wait, seq, occurrence, since))
        if retry:
            request.retry = True
        elif fail is not None:
            request.fail = fail
        else:
            request.result = values.encode(result, "result")
        return views.run_info((await connection.request(connection.runs.Resolve, request)).run)

    # Stopping and going on.

    async def pause(self, id: str) -> RunInfo:
        """Hold a run before its next call, until `resume`."""
        connection = await self._connect()
        return views.run_info((await connection.request(connection.runs.Pause, pb.PauseRequest(run_id=id))).run)

    async def resume(
        self, id: str, *, retry_failed: bool = False, budget: float | None = None, max_calls: int | None = None
    ) -> RunInfo:
        """Let a paused or stopped run go on.

        Args:
            retry_failed: If the run has failed, reopen it at the call that made it fail.
            budget, max_calls: New limits for the run. These need an operator's token.
        """
        connection = await self._connect()
        request = pb.ResumeRequest(
            run_id=id,
            retry_failed=retry_failed,
            terms=run_policy(None, budget=budget, max_calls=max_calls),
            caller_variables=provider_variables(),
        )
        return views.run_info((await connection.request(connection.runs.Resume, request)).run)

    async def cancel(self, id: str, *, force: bool = False) -> RunInfo:
        """Stop a run for good. It first gets some time to clean up, unless `force` is set. This does not wait."""
        connection, request = await self._connect(), pb.CancelRequest(run_id=id, force=force)
        return views.run_info((await connection.request(connection.runs.Cancel, request)).run)

    async def delete(
        self,
        id: str | None = None,
        *,
        labels: Labels | None = None,
        agent: str | None = None,
        status: Status | Iterable[Status] | None = None,
        since: datetime | Duration | None = None,
        force: bool = False,
        dry_run: bool = False,
        compact: bool | None = None,
    ) -> Deletion:
        """Delete the run `id`, or every run that meets the conditions, which are those of `list`.

        With `labels`, this erases: unfinished runs go too, and so does the memory that was written under those labels.

        Args:
            force: Delete unfinished runs too. They get no time to clean up.
            dry_run: Only report what would be deleted.
            compact: Rewrite the store's file without the deleted bytes. By default that is done with `labels`.
        """
        run_filter = requests.run_filter(labels, agent, status, since)
        if bool(id) == bool(run_filter.ByteSize()):
            raise errors.InvalidCall("give either a run's id or at least one condition, such as labels")
        request = pb.DeleteRequest(
            run_id=id, filter=None if id else run_filter, force=force, dry_run=dry_run, compact=compact
        )
        connection = await self._connect()
        return views.deletion(await connection.request(connection.runs.Delete, request))

    async def _start(self, request: pb.StartRequest, options: StartOptions) -> pb.StartResponse:
        connection = await self._connect()
        if folder := options.get("workspace"):
            await attached.upload_workspace(connection, request, Path(folder), options.get("include", ()))
        return await connection.request(connection.runs.Start, request)

    async def _connect(self) -> Connection:
        refuse_unsafe_fork()
        if self._connection is None:
            address = await asyncio.to_thread(self._daemon.address)
            self._connection = self._connection or Connection(self._daemon, address)
        return self._connection


def _signal(run_id: str, name: str, payload: Any, key: str | None, sender: str) -> dict[str, Any]:
    """Return the fields of a signal or an ask. It always gets a key, since it is sent again if the daemon restarts."""
    data = values.encode(payload, "payload")
    return {"run_id": run_id, "name": name, "payload": data, "key": key or secrets.token_hex(12), "sender": sender}


def _receipt(run: pb.Run, *, duplicate: bool, started: bool) -> SignalReceipt:
    views.warn_if_stuck(run)
    return SignalReceipt(views.run_info(run), duplicate, started)
