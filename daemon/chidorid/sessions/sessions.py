"""Opening sessions: a token becomes a live or a verifying session of its run."""

from collections.abc import Callable, Container
from contextlib import suppress

from chidori_journal.errors import ChidoriError, LeaseLost, NotFound, Unauthenticated
from chidori_journal.model import transitions
from chidori_journal.model.entries import SetAside
from chidori_journal.replay.cursor import Cursor
from chidori_journal.replay.ledger import Phase
from chidori_journal.replay.matching import Pool
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid import wire
from chidorid.children.fork_origins import ForkOrigins
from chidorid.effects.base import Effects
from chidorid.languages.clock_files import ClockFile
from chidorid.launching import programs
from chidorid.persistence.staging import Staging
from chidorid.redaction.vault import Vault
from chidorid.runs.backtesting.recordings import Recordings
from chidorid.runs.calls.calls import Calls
from chidorid.runs.gating.gate import Gate
from chidorid.runs.lifecycle import Lifecycle
from chidorid.runs.lookup import RunLoader
from chidorid.runs.run import Run
from chidorid.sessions.core import AgentProcess, Session
from chidorid.sessions.drilling import DrillSession
from chidorid.sessions.gateway import GatewaySession
from chidorid.sessions.live import LiveSession
from chidorid.sessions.messages.gateway_client import GatewayRequest
from chidorid.sessions.messages.intake import Intake
from chidorid.sessions.messages.outbox import Deliver, Outbox
from chidorid.sessions.messages.program_clock import ProgramClock
from chidorid.sessions.processes import LeaseHolders
from chidorid.sessions.starter import CallStarter
from chidorid.sessions.verifying import NO_EPOCH, Verification, VerificationTokens, VerifyingSession
from chidorid.sessions.web_records import has_optional_effects
from chidorid.settings import Settings


class Sessions:
    """Builds sessions. A process has one at a time: when its token opens the run again, the earlier one is closed."""

    def __init__(
        self,
        *,
        runs: RunLoader,
        holders: LeaseHolders,
        verifications: VerificationTokens,
        effects: Effects,
        settings: Settings,
        staging: Staging,
        calls: Calls,
        gate: Gate,
        origins: ForkOrigins,
        recordings: Recordings,
        lifecycle: Lifecycle,
        gateway_url: str,
        renew_lease: Callable[[str], object],
        clock_file: Callable[[str], ClockFile],
    ) -> None:
        """`renew_lease` is given the token of each lease whose holder connects."""
        self._runs = runs
        self._holders = holders
        self._verifications = verifications
        self._effects = effects
        self._settings = settings
        self._staging = staging
        self._calls = calls
        self._gate = gate
        self._origins = origins
        self._recordings = recordings
        self._lifecycle = lifecycle
        self._gateway_url = gateway_url
        self._renew_lease = renew_lease
        self._clock_file = clock_file

    def open(self, token: str, deliver: Deliver, received: Container[int], script: bool = False) -> Session:
        """Open a session for an SDK, which has had the outcomes of the seqs in `received` already.

        With `script`, the agent has no `main` function: it ends when its process does.
        """
        run, process = self.find(token)
        process.has_main |= not script
        if process.folder:
            process.folder.keeps_scratch = True
        process.clock_file = self._clock_file(token)
        process.clock_file.update(has_sdk=True)
        if verification := self._verifications.get(token):
            return self._open_verifying(verification, deliver, received)
        if process.has_main != run.state.placement.has_main:
            run.apply(transitions.agent_kind_learned, has_main=process.has_main)
        self._renew_lease(token)
        return self._open_live(run, process, deliver, received)

    def current(self, token: str) -> Session:
        """Return the session of a token's process. If no SDK has opened one, it serves only the gateway."""
        run, process = self.find(token)
        if process.session:
            return process.session
        process.clock_file = self._clock_file(token)
        if verification := self._verifications.get(token):
            return self._open_verifying(verification, None, process.sdk_received_seqs)
        return self._open_live(run, process, None, process.sdk_received_seqs)

    def is_verification(self, token: str) -> bool:
        return self._verifications.get(token) is not None

    def for_gateway(self, token: str) -> GatewaySession:
        return GatewaySession(self.current(token))

    def delivered(self, token: str, request: GatewayRequest) -> None:
        """Note that a reply has left the gateway, so that the same request after a crash counts as a new one."""
        with suppress(ChidoriError):  # The token is a verification's, or the lease has ended meanwhile.
            run, number = self.leased_run(token), request.repeats or request.call.number
            if number in run.state.ownership.undelivered:
                run.apply(transitions.gateway_reply_delivered, number)

    def find(self, token: str) -> tuple[Run, AgentProcess]:
        """Return the run and the process that a token stands for, or raise if it opens nothing."""
        if verification := self._verifications.get(token):
            if self._runs.in_memory(verification.run.id) is not verification.run:
                raise NotFound(f"no run {verification.run.id!r}; `chidorictl ls` lists the runs")
            return verification.run, verification.process
        run = self.leased_run(token)
        run.vault.learn_token(token)  # A daemon that has restarted has only the token's digest.
        return run, self._holders.of(run)

    def leased_run(self, token: str) -> Run:
        if not token:
            raise Unauthenticated("the request has no token; a launched agent finds its own in CHIDORI_RUN_TOKEN")
        run = self._runs.in_memory(token.partition(":")[0])
        if run is None or not run.is_leased_by(token):
            raise LeaseLost("the token is not, or no longer, the lease of a run")
        return run

    def abort(self, run: Run, closed: pb.Closed) -> None:
        """Close every session of a run whose writes have been refused, and so can wait for no commit."""
        processes = [self._holders.forget(run)]
        for verification in self._verifications.of_run(run):
            processes.append(verification.process)
            verification.ended(closed)
        for process in filter(None, processes):
            process.gateway.close(closed)
            if process.folder:
                process.folder.close()
            if session := process.session:
                session.outbox.closed_at_once(closed)
                session.detach()

    def _open_live(self, run: Run, process: AgentProcess, deliver: Deliver | None, received: Container[int]) -> Session:
        vault, state = run.vault, run.state
        if not _close_earlier_session(run, process) and not process.gateway.has_made_requests:
            _recover_gateway_requests(run, process)
        has_project = process.folder is not None and bool(run.owner.state.inputs.workspace)
        cursor = Cursor(
            run.ledger,
            run.journal.args_of,
            epoch=run.epoch,
            received=_Union(received, process.gateway.received_seqs),
            lax=state.source.lax,
            # A fork's origin, a backtest or a limit on calls may keep a step from running, so the SDK must ask first.
            # And only if it asks can a step's changes to a project be told from those that came before the step.
            eager=state.relations.origin is None
            and state.relations.backtest is None
            and self._gate.max_calls(run) is None
            and not has_project
            and not has_optional_effects(run.ledger),
        )
        effects, calls, gate, lifecycle = self._effects, self._calls, self._gate, self._lifecycle
        intake = Intake(effects, self._settings, vault, state.identity.record_format, self._staging)
        clock = ProgramClock(run.ledger, cursor, process.clock_file, run)
        outbox = Outbox(run, effects, vault, deliver, process.gateway, process.folder, clock)
        starter = CallStarter(
            run,
            cursor,
            process.folder,
            intake,
            outbox,
            effects,
            calls,
            gate,
            self._origins,
            self._recordings,
            lifecycle,
        )
        session = LiveSession(
            run, process, cursor, intake, outbox, starter, effects, self._settings, calls, gate, lifecycle
        )
        return self._start(
            session, vault, state.id_for_agent, lease_ttl_ms=round(self._settings.trusted_lease_s(state) * 1000)
        )

    def _open_verifying(self, verification: Verification, deliver: Deliver | None, received: Container[int]) -> Session:
        run, process, vault, state = verification.run, verification.process, verification.vault, verification.run.state
        _close_earlier_session(run, process)
        cursor = Cursor(
            verification.ledger,
            run.journal.args_of,
            epoch=NO_EPOCH,
            received=_Union(received, process.gateway.received_seqs),
            lax=state.source.lax or verification.lax,
            read_only=True,
            reruns=verification.reruns.seqs if verification.reruns else (),
        )
        intake = Intake(self._effects, self._settings, vault, state.identity.record_format, staging=None)
        clock = ProgramClock(verification.ledger, cursor, process.clock_file, None)
        outbox = Outbox(run, self._effects, vault, deliver, process.gateway, process.folder, clock)
        kind = DrillSession if verification.reruns else VerifyingSession
        session = kind(verification, cursor, intake, outbox, self._effects, self._settings)
        return self._start(session, vault, state.identity.recorded_as or run.id, lease_ttl_ms=0)

    def _start(self, session: Session, vault: Vault, run_id: str, *, lease_ttl_ms: int) -> Session:
        run, limits = session.run, self._settings.limits
        opened = pb.OpenResponse(
            run_id=run_id,
            input=vault.reveal(run.journal.blob(run.state.inputs.input)),
            seed=run.state.random_seed,
            lease_ttl_ms=lease_ttl_ms,
            limits=pb.Limits(value_bytes=limits.value_bytes, nesting=limits.nesting, open_calls=limits.open_calls),
            send_sources=programs.readable_launch(run.state.placement) is None,
            gateway_url=self._gateway_url,
        )
        session.start(opened)
        GatewaySession(session).resubmit_unanswered()
        return session


def _close_earlier_session(run: Run, process: AgentProcess) -> bool:
    """Close the process's session, and return whether it had one."""
    earlier = process.session
    if earlier:
        earlier.outbox.send(pb.DaemonMessage(closed=wire.lease_lost(run.id, "its token opened the run again")))
        earlier.detach()
    return earlier is not None


def _recover_gateway_requests(run: Run, process: AgentProcess) -> None:
    """If the daemon has restarted under this process, learn from the journal what it had asked of the gateway."""
    ledger, epoch, undelivered = run.ledger, run.epoch, run.state.ownership.undelivered
    if not any(record.begin.epoch == epoch for record in ledger.records.values()):
        return
    ended = (record for record in ledger.top_level if record.phase in (Phase.SUCCEEDED, Phase.FAILED))
    lost = [record for record in ended if record.begin.epoch == epoch and record.begin.number in undelivered]
    process.gateway.lost_replies = Pool(run.journal.args_of, lost)
    interrupted = process.gateway.recover(ledger, epoch)
    if interrupted and not process.is_stale:  # The process that replaces a stale one must ask these again, in turn.
        run.journal.append(SetAside(interrupted))


class _Union:
    def __init__(self, one: Container[int], other: Container[int]) -> None:
        self._one, self._other = one, other

    def __contains__(self, seq: object) -> bool:
        return seq in self._one or seq in self._other
