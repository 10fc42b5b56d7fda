"""The real SDK, daemon core and store, joined by pipes and a writer that a seed controls.

gRPC, processes and the writer's thread are left out. The tests that kill real processes cover those.
"""

import asyncio
import contextvars
import random
from collections import Counter, defaultdict
from types import SimpleNamespace

import orjson

from chidori_client import LeaseLost, RunStopped, chidori
from chidori_client._codec.sites import Sites
from chidori_client._runtime import driver
from chidori_client._runtime.session import Session
from chidori_journal.errors import LeaseHeld
from chidori_journal.model.entries import Begin, End, Usage
from chidori_journal.model.leases import Owner
from chidori_journal.model.lifecycle import Status
from chidori_journal.storage.groups import commit_groups
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.api.grpc.stream import Stream
from chidorid.config import Config
from chidorid.effects.catalog import own_effects
from chidorid.operations.rules.starts import Start
from chidorid.persistence.committer import Committer
from chidorid.providers.messages import ProviderError
from chidorid.providers.registry import Model, Providers
from chidorid.runs.resources.environments import Environments
from chidorid.server.core import build_core
from chidorid.sessions.verifying import Verification
from chidorid.settings import Settings
from simulation.clock import Pipe
from simulation.programs import Interpreter

CONFIG = Config.check({"runs": {"lease_ttl_s": 0.6}}, "")


def spawn(work):
    """Start a task that inherits none of the caller's context, as if it were in another process."""
    return asyncio.create_task(work, context=contextvars.Context())


class Outside:
    """The outside world: the functions of steps and tools, and the model provider.

    It survives every crash, so it can tell when an effect is repeated. It notes each broken promise in `broken`.
    """

    max_attempts, base_url = 50, ""

    def __init__(self, rng):
        self.rng = rng
        self.broken = []
        self.begun, self.recorded = set(), set()  # The labels of the calls whose begin, or result, is on disk.
        self.charges, self.requests = Counter(), Counter()
        self.keys = defaultdict(set)
        self.healed = False

    def require(self, holds, promise):
        if not holds:
            self.broken.append(promise)

    def starts(self, label, *, synced=False):
        """Check that an effect may start now. With `synced`, its begin must be on disk first."""
        self.require(label not in self.recorded, f"{label} was produced again after it was recorded")
        self.require(not synced or label in self.begun, f"{label} started before its begin was on disk")

    async def pause(self):
        await asyncio.sleep(self.rng.choice([0, 0.002, 0.1]) * self.rng.random())

    async def nonce(self):
        await self.pause()
        return self.rng.getrandbits(32)

    async def work(self, label):
        self.starts(label)
        return await self.nonce()

    async def fail(self, label):
        raise LookupError(await self.work(label))

    async def flake(self, label):
        result = await self.work(label)
        if not self.healed:
            raise ConnectionError(label)
        return result

    async def charge(self, label):
        self.starts(label, synced=True)
        await self.pause()
        self.charges[label] += 1
        self.require(self.charges[label] == 1, f"{label} was charged twice")
        return await self.nonce()

    async def upsert(self, label):
        self.starts(label, synced=True)
        self.keys[label].add(chidori.idempotency_key)
        self.require(len(self.keys[label]) == 1, f"{label} ran with two idempotency keys")
        return await self.nonce()

    async def attempt(self, model, request, reply, on_delta):
        label = request.messages[0].text
        self.starts(label, synced=True)
        words = []
        for _ in range(2):
            words.append(f"{await self.nonce()} ")
            if request.stream:
                on_delta("text", words[-1])
            if self.rng.random() < 0.1:
                raise ProviderError("overloaded", retryable=True, retry_after_s=0.01)
        self.requests[label] += 1
        reply.content, reply.stop_reason = [{"type": "text", "text": "".join(words)}], "end_turn"
        reply.usage = Usage(1, 1)


class _Providers(Providers):
    def __init__(self, outside):
        super().__init__(CONFIG, {})
        self._outside = outside

    def resolve(self, model, caller_variables):
        return Model("echo", "echo", self._outside)


class Daemon:
    """One life of the daemon's core. Its writes reach the store through a pipe, so a kill can lose those in transit."""

    def __init__(self, world):
        self.disk = Pipe(world.rng, world.commit)
        self.committer = Committer(
            lambda groups: [self.disk.put((self, group)) for group in groups],
            on_refused=lambda run_id: world.outside.broken.append("the store refused a write"),
        )
        settings = Settings(CONFIG, {})
        self.core = build_core(
            store=world.store,
            committer=self.committer,
            settings=settings,
            environments=Environments("key"),
            own_effects=own_effects(_Providers(world.outside), {}, settings),
            runners=None,
            launcher=SimpleNamespace(clock_file=lambda token: SimpleNamespace(update=lambda **_: None)),
            host=None,
            guard=None,
            outputs=None,
            copies_folder=None,
            gateway_url="",
            observe=lambda run: None,
        )
        self.sessions = self.core.sessions
        self.core.background.spawn(self.core.recovery.recover_all())

    def kill(self):
        self.disk.is_cut = True
        self.committer.touch = self.committer.flush = lambda *_: None
        self.core.leases._active.clear()
        self.core.background.spawn = lambda work: work.close()
        for task in self.core.background._tasks:
            task.cancel()


class Agent:
    """One process of the agent. It stands in for the SDK's connection to the daemon, with a pipe in each direction."""

    def __init__(self, world, token):
        self.world, self.seen = world, []
        self.session = Session(token, self, Sites("/nowhere"))
        self.connect()
        self.task = spawn(self.drive())

    async def drive(self):
        async def main():
            await Interpreter(self.world.outside, self.seen).run(self.world.program)
            return self.seen

        try:
            return await driver.drive(self.session, main, on_close=self.freeze_view)
        except RunStopped as error:
            return error

    def freeze_view(self):
        self.saw = list(self.seen)

    def connect(self):
        self.stream = stream = Stream(self.world.daemon.sessions.open)
        self.up = Pipe(self.world.rng, stream.receive)
        self.down = down = Pipe(self.world.rng, self.receive)

        async def pump():
            while frame := await stream.next_frame():
                down.put(frame)

        self.pump = spawn(pump())
        self.send(self.session.opening_messages())

    def disconnect(self):
        self.up.is_cut = self.down.is_cut = True
        self.pump.cancel()
        self.stream.close()

    def kill(self):
        self.disconnect()
        self.session.stop(LeaseLost("killed"))

    def send(self, messages):
        self.up.put(pb.SessionRequest(messages=messages))

    def lease_is_fresh(self):
        return True

    def receive(self, frame):
        for message in frame.messages:
            if seq := message.outcome.seq:
                self.world.outside.require(seq in self.world.ended, f"seq {seq} was answered before it was on disk")
            if not self.session.closed.done():
                self.session.receive(message)


class World:
    """One run from start to end, with the daemons and agent processes that come and go along the way."""

    def __init__(self, store, seed, program, faults):
        """`faults` maps a journal position to what crashes when the write with that position reaches the disk."""
        self.store, self.program, self.faults = store, program, dict(faults)
        self.rng = random.Random(seed)
        self.outside = Outside(self.rng)
        self.position = 0
        self.labels, self.ended = {}, set()
        self.agent = None
        self.views = []  # What each process of the agent had seen when it stopped, since the last retry.
        self.daemon = Daemon(self)
        self.run_id = self.daemon.core.starts.create(Start(input=b"null")).id

    @property
    def run(self):
        return self.daemon.core.registry.related(self.run_id)

    def commit(self, item):
        """Apply one write to the store, with the fault that is due at its position, if there is one."""
        daemon, group = item
        (write,) = group.operations
        last = write.first_position + len(write.entries) - 1
        due = [position for position in self.faults if position <= last and self.agent]
        fault = self.faults.pop(min(due)) if due else ""
        if fault not in ("daemon", "both"):
            commit_groups(self.store, [group])
            self.position = last
            self.note_committed(write.entries)
        if fault in ("daemon", "both", "daemon after the sync"):
            daemon.kill()
            self.agent.disconnect()
            self.daemon = Daemon(self)
        else:
            daemon.committer.committed(1)
        if fault in ("agent", "both"):
            self.agent.kill()
        elif fault and not self.agent.session.closed.done():
            self.agent.disconnect()
            self.agent.connect()

    def note_committed(self, entries):
        for entry, value in entries:
            if isinstance(entry, Begin):
                args = orjson.loads(value)
                given = args.get("args") or [m["content"] for m in args.get("messages", [])] or [None]
                self.labels[entry.seq] = given["label"] if isinstance(given, dict) else given[0]
                self.outside.begun.add(self.labels[entry.seq])
            elif isinstance(entry, End):
                self.ended.add(entry.seq)
                if not entry.failure:
                    self.outside.recorded.add(self.labels[entry.seq])

    async def play(self):
        """Restart, answer, resolve and retry until the run completes, and return its output."""
        await self.run.journal.synced()
        for _ in range(3000):
            await asyncio.sleep(0.05)
            state = self.store.run(self.run_id)
            self.outside.require(
                state.progress.status is not Status.RUNNING or state.ownership.lease, "running without a lease"
            )
            assert not self.outside.broken, self.outside.broken
            assert state.progress.status is not Status.DIVERGED, state.progress.divergence
            if self.agent and not self.agent.task.done():
                self.daemon.core.leases.heartbeat(self.agent.session.token)
                self.resolve_a_wait()
            elif state.progress.status is Status.COMPLETED:
                self.retire_agent()
                return orjson.loads(self.store.blob(state.progress.output))
            elif state.progress.status is self.run.status:
                await self.start_agent(state)
        raise AssertionError(f"stuck: {self.run.state}")

    def retire_agent(self):
        if self.agent:
            self.views.append(self.agent.saw)
            self.agent.disconnect()
            self.agent = None

    async def start_agent(self, state):
        self.retire_agent()
        if state.progress.status is Status.FAILED:
            assert state.progress.failure.type == "ConnectionError", state.progress.failure
            self.outside.healed, self.views = True, []
        try:
            token = self.daemon.core.commands.attach(self.run, Owner("sim"), None, lax=False, retry_failed=True)
        except LeaseHeld:
            return
        await self.run.journal.synced()
        self.agent = Agent(self, token)

    def resolve_a_wait(self):
        run, resolutions = self.run, self.daemon.core.resolutions
        wait = self.rng.choice(run.waits) if run.waits else None
        if wait is None or wait.seq not in run.journal.ledger.open or wait.seq not in self.labels:
            return
        if wait.kind == "input":
            resolutions.answer(run, wait, str(self.rng.getrandbits(32)))
        elif wait.kind == "doubt" and self.outside.charges[self.labels[wait.seq]]:
            resolutions.resolve_with_result(run, wait, b'"it had happened"')
        elif wait.kind == "doubt" and self.rng.random() < 0.2 and not wait.unclaimed:
            resolutions.resolve_with_failure(run, wait, "")
        elif wait.kind == "doubt":
            resolutions.resolve_with_retry(run, wait)

    async def replay(self):
        """Replay the finished run without writing to it, and return the message with which the daemon closes it."""
        self.faults.clear()
        agent = Agent(self, self.daemon.core.verifications.issue(Verification.of(self.run, env={})))
        closed = await agent.task
        agent.disconnect()
        return closed
