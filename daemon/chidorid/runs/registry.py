"""The runs in memory, and what they share."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from chidori_journal.errors import Conflict, Invalid, NotFound
from chidori_journal.model.state import RECORD_FORMAT, Parentage, RunState
from chidori_journal.model.values import digest
from chidori_journal.storage.store import Store
from chidorid.clock import now_ms
from chidorid.config import Config
from chidorid.effects.catalog import Effects
from chidorid.launching.runners import Runners
from chidorid.persistence.committer import Committer
from chidorid.persistence.key_values import KeyValueTables
from chidorid.persistence.uploads import Uploads
from chidorid.redaction import daemon_secrets
from chidorid.redaction.vault import parts_of
from chidorid.runs.policies import ceiling_of
from chidorid.runs.resources.environments import Environments
from chidorid.runs.run import Run
from chidorid.scheduling.workers import Workers
from chidorid.web.named_secrets import NamedSecrets
from chidorid.web.proxies import Proxies

_MAX_ID_BYTES = 511  # of a key in LMDB. A child's id is longer than a user may choose.


class Engine:
    def __init__(
        self,
        store: Store,
        committer: Committer,
        effects: Effects,
        config: Config,
        environ: Mapping[str, str],
        provider_keys: Mapping[str, str],
        other_secrets: Mapping[str, str],
    ) -> None:
        self.store = store
        self.committer = committer
        self.key_values = KeyValueTables(store, committer)
        self.workers = Workers(self)
        self.gateway_port = 0
        self.effects = effects
        self.environments = Environments()
        self._other_secrets = other_secrets
        self.configure(config, environ, provider_keys)
        self.tasks: set[asyncio.Task[None]] = set()
        # Called before each of a run's writes is sealed.
        self.review: Callable[[Run], None] = lambda run: None
        self.observe: Callable[[Run], None] = lambda run: None
        self.uploads = Uploads(committer)
        self._forgotten: set[str] = set()
        # A run is in memory while anything uses it, so one that only waits costs nothing.
        self._loaded: WeakValueDictionary[str, Run] = WeakValueDictionary()
        self._recent: deque[Run] = deque(maxlen=8)  # A reader that pages does not load the ledger each time.
        self._last_number = store.last_run_number()

    def configure(self, config: Config, environ: Mapping[str, str], provider_keys: Mapping[str, str]) -> None:
        """`provider_keys` are by variable, and agents do not get them. If this raises, nothing has changed."""
        self.ceiling, self.secrets = ceiling_of(config), NamedSecrets(config, environ)
        self.config, self.limits, self.runners = config, config.limits.as_limits(), Runners(config.runners)
        self.proxies = Proxies(environ)
        hidden = {*provider_keys, *self.secrets.variables}
        self.environments.configure(
            {name: value for name, value in environ.items() if name not in hidden},
            daemon_secrets.of_providers(provider_keys) | parts_of(self.secrets.by_variable) | dict(self._other_secrets),
        )

    def loaded(self) -> list[Run]:
        return list(self._loaded.values())

    def forget(self, run_ids: set[str]) -> None:
        """These are being deleted."""
        self._forgotten = run_ids
        self._recent.clear()
        for run_id in run_ids:
            self._loaded.pop(run_id, None)

    @property
    def gateway_url(self) -> str:
        return f"http://127.0.0.1:{self.gateway_port}"

    def next_number(self) -> int:
        return self._last_number + 1

    def create(self, run_id: str, agent: str, input: bytes, parent: Parentage | None = None) -> Run:
        """`input` is in its stored form. The caller fills in the rest of the state, in this turn of the loop."""
        if run_id in self._forgotten:
            raise Conflict(f"run {run_id} is being deleted; try again in a moment")
        self._last_number, at_ms = self.next_number(), now_ms()
        seed = secrets.token_hex(16)
        run = self._load(RunState(run_id, self._last_number, agent, seed, digest(input), at_ms, at_ms, parent=parent))
        run.state.record_format = RECORD_FORMAT
        run.journal.put_blob(input)
        run.journal.save_state()
        return run

    def get(self, run_id: str) -> Run | None:
        if (run := self._loaded.get(run_id)) or run_id in self._forgotten:
            return run
        state = self.store.run(run_id) if 0 < len(run_id.encode()) <= _MAX_ID_BYTES else None
        return self._load(state) if state else None

    def named(self, name: str) -> Run | None:
        """The latest detached actor of that name."""
        run_id = self.key_values.get("names", name.encode()) if 0 < len(name.encode()) <= _MAX_ID_BYTES else None
        return self.get(run_id.decode()) if run_id else None

    def find(self, run_id: str) -> Run:
        """Return the run with exactly this id, or the latest detached actor with this name."""
        if not run_id:
            raise Invalid("the run id is empty; `chidorictl ls` lists the runs")
        run = self.get(run_id)
        if run is None or (run.is_finished and run.state.actor and run.state.actor.detached):
            run = self.named(run_id) or run
        if run is None:
            raise NotFound(f"no run {run_id[:200]!r}; `chidorictl ls` lists the runs")
        if run not in self._recent:
            self._recent.append(run)
        return run

    def visible(self, stored: RunState) -> RunState:
        """What readers see: the state on disk, with a live lease's counters brought up to date."""
        run = self._loaded.get(stored.id) if stored.lease else None
        if run is None:
            return stored
        now = run.state
        return replace(stored, calls=now.calls, replayed_calls=now.replayed_calls, live_calls=now.live_calls)

    async def visible_state(self, run: Run) -> RunState:
        while (stored := self.store.run(run.id)) is None:  # Its start is still on its way to the disk.
            if self._loaded.get(run.id) is not run:
                raise NotFound(f"run {run.id} has just been deleted")
            await run.journal.synced()
        return self.visible(stored)

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def stop_tasks(self) -> None:
        """Their calls stay open, and are tried again when their runs next go live."""
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)
        for effect in self.effects.values():
            await effect.close()

    def _load(self, state: RunState) -> Run:
        run = self._loaded[state.id] = Run(state, self)
        return run
