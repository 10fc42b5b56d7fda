"""Recording what a live agent writes in its folder."""

from collections.abc import Callable, Mapping

from chidori_journal.model.entries import RUN_BY_AGENT, Failure, Overlapped
from chidori_journal.model.files import File, is_internal, is_scratch
from chidori_journal.replay.ledger import Phase, Record
from chidorid.effects.context import PolicyCheck
from chidorid.folders import collecting
from chidorid.folders.agent_folder import Refused
from chidorid.folders.private_copy import Differences
from chidorid.folders.timeline import Timeline
from chidorid.persistence.staging import Staging
from chidorid.runs.calls import records
from chidorid.runs.run import Run


class Recorder:
    """Holds the agent's changes to the same rules as `workspace.write`, and appends them to the workspace."""

    def __init__(
        self,
        run: Run,
        policy: PolicyCheck,
        staging: Staging,
        failed: Callable[[Failure], None],
        lost: Callable[[str], None],
    ) -> None:
        self.failed = failed
        self.lost = lost
        self._run = run
        self._policy = policy
        self._staging = staging
        self._contents: dict[str, bytes] = {}  # By blob id, this has the contents that are not stored yet.
        self._stored_ahead: set[str] = set()
        self._writers: list[Record] = []  # These steps and tools were running when changes were committed.

    def scanned(self, found: Differences) -> None:
        run = self._run
        if name := collecting.name_with_secret(found, run):
            raise Refused("Denied", f"the agent put a secret in the name {name!r}, and names are stored as they are")
        for path in (each.path for each in found.unread if each.size > collecting.MAX_FILE_BYTES):
            if not is_scratch(path):
                raise Refused("LimitExceeded", f"{path!r} is over the limit of 128 MiB for one file of the workspace")
            records.warn(run, f"{path!r} is over the limit of 128 MiB for one file, so a resume will not have it")
        for path in (each for each in found.skipped if not is_internal(each)):
            records.warn(run, f"sockets, devices and pipes are not kept: {path!r}")

    async def keep(self, changed: list[tuple[str, File, bytes]]) -> None:
        self._contents |= {entry.blob: content for _, entry, content in changed}
        if sum(map(len, self._contents.values())) > collecting.BATCH_BYTES:
            contents = dict(self._contents)
            await self._staging.store_files(contents, kept_in=self._stored_ahead)
            self._contents = {blob: content for blob, content in self._contents.items() if blob not in contents}

    def check(self, entries: Mapping[str, File | None]) -> None:
        latest = self._run.workspace.manifest.entries
        changes = {path: entry for path, entry in entries.items() if entry != latest.get(path)}
        if change := collecting.forbidden_change(changes, self._policy):
            raise Refused("Denied", f"the agent may not {change}")

    def commit(self, timeline: Timeline, seq: int) -> None:
        run = self._run
        if paths := timeline.made_by_both(len(run.workspace.changes)):
            self._warn_of_loss("this agent's version has replaced the other", paths)
        changes = timeline.take_uncommitted(run.workspace.manifest)
        blobs = {entry.blob for entry in changes.values() if entry} & self._contents.keys()
        contents = [self._contents.pop(blob) for blob in blobs]
        if changes:
            running = _running_functions(run)
            # A change that is found at a call of the agent's own may just as well be that of a step beside it.
            is_function = any(record.seq == seq for record in running)
            seq = seq if is_function or not running else running[-1].seq
            run.workspace.apply(seq, changes, contents, written_by=timeline.writer)
            self._writers = running

    def replaced(self, paths: list[str]) -> None:
        if paths:
            self._warn_of_loss("the other version has replaced this agent's", paths)

    def _warn_of_loss(self, outcome: str, paths: list[str]) -> None:
        names = ", ".join(map(repr, paths[:3])) + (" and more" if len(paths) > 3 else "")
        message = f"{self._run.id} changed {names} at the same time as a command, a call or another agent; {outcome}"
        records.warn(self._run.owner, message)

    def mark_overlaps(self) -> None:
        """Mark each step or tool whose changes so far could be replayed with the outcome of a call beside it."""
        if not self._writers:
            return
        ledger = self._run.ledger
        self._writers = [
            record for record in self._writers if record.phase is Phase.BEGUN and not record.may_have_happened
        ]
        for record in self._writers:
            related = sum(each.is_open for each in (*ledger.ancestors(record), *record.walk()))
            if sum(map(ledger.is_wanted, ledger.open.values())) > related:
                self._run.journal.append(Overlapped(record.seq))

    async def before_set(self, timeline: Timeline, version: int, seq: int, *, is_alone: bool) -> None:
        """A resume accepts whatever the agent has written, since the recorded files take its place."""

    def close(self) -> None:
        self._staging.release(self._stored_ahead)


def _running_functions(run: Run) -> list[Record]:
    begun = (each for each in run.ledger.open.values() if each.phase is Phase.BEGUN and each.begin.epoch == run.epoch)
    return [record for record in begun if record.begin.function in RUN_BY_AGENT]
