"""Making and removing the folders of agent processes."""

import asyncio
import secrets
import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from weakref import WeakSet

from chidori_journal.model.divergence import Divergence
from chidori_journal.model.entries import Failure, WorkspaceVersion
from chidori_journal.model.files import Manifest, is_scratch
from chidori_journal.replay.ledger import Ledger
from chidori_journal.storage.store import StoreReader
from chidorid.background import BackgroundTasks
from chidorid.folders import collecting, disk, surroundings
from chidorid.folders.agent_copy import AgentCopy, Notes
from chidorid.folders.agent_folder import AgentFolder, Keeper
from chidorid.folders.comparing import Comparer
from chidorid.folders.private_copy import PrivateCopy, wanted_at
from chidorid.folders.recording import Recorder
from chidorid.folders.timeline import Timeline
from chidorid.matching.ignore import IgnoreRules
from chidorid.persistence.staging import Staging
from chidorid.redaction.vault import Vault
from chidorid.runs.calls import records
from chidorid.runs.policies import PoliciesInForce
from chidorid.runs.run import Run
from chidorid.sandbox.places import Access
from chidorid.settings import Settings

_ANY_PATH = "any file"
_RUN_PREFIX = "run-"


@dataclass(frozen=True, slots=True)
class Stops:
    """How to stop a live agent whose folder has a problem: for good, or so that it starts again."""

    failed: Callable[[Failure], None]
    lost: Callable[[str], None]


class AgentFolders:
    """Gives each launched process a folder that holds its run's first tree. A run's folder always has the same path."""

    def __init__(
        self, folder: Path, store: StoreReader, staging: Staging, settings: Settings, background: BackgroundTasks
    ) -> None:
        self._folder = folder
        self._store = store
        self._staging = staging
        self._settings = settings
        self._background = background
        self._by_root: dict[Path, AgentFolder] = {}
        self._removals: WeakSet[asyncio.Task[None]] = WeakSet()

    async def for_lease(self, run: Run, stops: Stops) -> AgentFolder:
        """Make the folder for the process of the run's present lease."""
        root, epoch = self._root_of(run), run.epoch
        if run.owner is not run or run.state.relations.actor:
            _record_first_version(run)
        if warning := surroundings.missing_parts(self._settings.paths.folder(run.state.inputs.host_folder)):
            records.warn(run.owner, warning)
        while earlier := self._by_root.get(root):
            await self._move_away(earlier)
        if root.exists():
            self._remove_later(root)
        notes = Notes(epoch, run.ledger.workspace_versions.get(0, 0), run.ledger.position)
        copy = AgentCopy(PrivateCopy(root, watches_opens=True), notes)
        return await self._filled(
            run, self._build(run, run.ledger, run.vault, copy, self._recorder(run, stops)), run.vault
        )

    async def for_verification(
        self,
        run: Run,
        ledger: Ledger,
        vault: Vault,
        rules: IgnoreRules | None,
        diverged: Callable[[Divergence], None],
        lost: Callable[[str], None],
        first_tree: Manifest | None,
    ) -> tuple[AgentFolder, Comparer]:
        notes = Notes(0, ledger.workspace_versions.get(0, 0), sys.maxsize)
        copy = AgentCopy(PrivateCopy(self._folder / secrets.token_hex(8), watches_opens=True), notes)
        inputs = run.owner.state.inputs
        ignored = inputs.host_folder.ignored_at_start if inputs.host_folder else ()
        tracked = frozenset(run.workspace.manifest_after(0).entries)
        rules = None if inputs.lacks_files else rules
        marked = (ledger.records.get(seq) for seq in ledger.workspace_versions)
        if first_tree is not None:  # A run that has continued starts with the changes that it has carried over.
            for _, change in ledger.file_changes[: ledger.workspace_versions.get(0, 0)]:
                first_tree.put(change.path, change.file)
        unseparated = {each.seq for each in marked if each and each.begin.function == "step" and not inputs.workspace}
        comparer = Comparer(copy, vault, self._store.blob, ignored, tracked, unseparated, rules, diverged, lost)
        return await self._filled(run, self._build(run, ledger, vault, copy, comparer, first_tree), vault), comparer

    def left_for(self, run: Run) -> Notes | None:
        """Return the notes of the folder that an earlier daemon has left for the run's present lease."""
        notes = AgentCopy.notes_in(self._root_of(run))
        return notes if notes and notes.epoch == run.epoch else None

    def take_over(self, run: Run, notes: Notes, stops: Stops) -> AgentFolder:
        """Go on with the folder of a process that has outlived a daemon."""
        on_disk = PrivateCopy(self._root_of(run), watches_opens=True)
        on_disk.is_in_use, on_disk.has_one_mount, on_disk.overlaid = True, notes.has_one_mount, notes.overlaid
        folder = self._build(run, run.ledger, run.vault, AgentCopy(on_disk, notes), self._recorder(run, stops))
        on_disk.assume(notes.unstored | wanted_at(folder.timeline.tree, self._shown(folder)))
        return folder

    def remove(self, folder: AgentFolder) -> None:
        """Remove a folder whose process has ended. This may be repeated."""
        if self._by_root.get(folder.copy.on_disk.root) is folder:
            self._background.spawn(self._move_away(folder))

    def has_copy_of(self, run_numbers: Collection[int]) -> bool:
        numbers = (root.name.removeprefix(_RUN_PREFIX) for root in self._by_root if root.name.startswith(_RUN_PREFIX))
        return any(int(number) in run_numbers for number in numbers)

    async def finish_removals(self) -> None:
        if self._removals:
            await asyncio.wait(set(self._removals))

    def remove_leftovers(self) -> None:
        """Remove the copies, of agents and of commands, that an earlier daemon has left and that no process uses."""
        for leftover in self._folder.glob("*"):
            if leftover not in self._by_root:
                self._remove_later(leftover)

    async def close(self) -> None:
        """Remove every copy but those of agents that outlive the daemon."""
        in_use = {root for root, folder in self._by_root.items() if folder.copy.notes.epoch and not folder.is_closed}
        for leftover in set(self._folder.glob("*")) - in_use:
            await asyncio.to_thread(disk.remove_tree, leftover)

    def _root_of(self, run: Run) -> Path:
        return self._folder / f"{_RUN_PREFIX}{run.number}"

    def _recorder(self, run: Run, stops: Stops) -> Recorder:
        return Recorder(run, PoliciesInForce(run, self._settings), self._staging, stops.failed, stops.lost)

    def _build(
        self, run: Run, ledger: Ledger, vault: Vault, copy: AgentCopy, keeper: Keeper, tree: Manifest | None = None
    ) -> AgentFolder:
        version, workspace = copy.notes.version, run.workspace
        writer = "" if run.owner is run else run.id
        timeline = Timeline(workspace.changes, tree or workspace.manifest_after(version), version, ledger, writer)
        access = _access_under(PoliciesInForce(run, self._settings))
        folder = AgentFolder(run, ledger, vault, copy, timeline, access, keeper, self._store.blob, self._background)
        self._by_root[copy.on_disk.root] = folder
        return folder

    async def _filled(self, run: Run, folder: AgentFolder, vault: Vault) -> AgentFolder:
        try:
            if wanted := wanted_at(folder.timeline.tree, self._shown(folder)):
                await run.owner.journal.synced()  # Another thread reads the contents, and sees only the store.
                reveal, read = vault.reveal_bytes, self._store.blob
                await folder.copy.work(partial(folder.copy.on_disk.set, wanted, lambda file: reveal(read(file.blob))))
        except BaseException:
            self.remove(folder)
            raise
        return folder

    @staticmethod
    def _shown(folder: AgentFolder) -> Iterable[str]:
        paths = folder.timeline.tree.entries
        return filter(is_scratch, paths) if folder.access == "none" else paths

    async def _move_away(self, folder: AgentFolder) -> None:
        """Free a folder's path at once, and remove what was in it in the background."""
        folder.close()
        await folder.copy.close()
        copy = folder.copy.on_disk
        if self._by_root.get(copy.root) is folder:
            del self._by_root[copy.root]
            self._remove_later(copy.root, first=copy.close)

    def _remove_later(self, root: Path, first: Callable[[], None] = lambda: None) -> None:
        with suppress(OSError):
            root = root.rename(self._folder / secrets.token_hex(8))

        def remove() -> None:
            first()
            disk.remove_tree(root)

        self._removals.add(self._background.spawn(asyncio.to_thread(remove)))


def _record_first_version(run: Run) -> None:
    """A sub-agent or an actor starts from the files of that moment, and must start from the same ones again."""
    if 0 not in run.ledger.workspace_versions:
        run.journal.append(WorkspaceVersion(0, len(run.workspace.changes)))


def _access_under(policy: PoliciesInForce) -> Access:
    if collecting.hides_files(policy):
        return "none"
    return "read" if collecting.refusal(policy, "workspace:write", _ANY_PATH) else "write"
