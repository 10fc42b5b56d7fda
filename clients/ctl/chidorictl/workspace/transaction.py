"""Changes many files of a real folder, all or nothing.

The new files are first written into a staging folder, and then a plan is saved there. From then on, files are only
renamed: each old one into the staging folder, and each new one out of it. So the plan and what is left in the staging
folder tell at any moment how to undo the work, after a kill too. Deleting the plan commits the transaction.
"""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import orjson

from chidori_client.errors import ChidoriError
from chidori_common.views import wording
from chidorictl.workspace.folder import Folder, folders_of

STAGING = ".chidori-apply"

_PLAN = f"{STAGING}/plan.json"
# With more files than this, one sync of everything is quicker than a sync of each.
_MAX_SINGLE_SYNCS = 200
_PATHS_NAMED = 10


@dataclass(frozen=True)
class Edit:
    """One file or link to write, or to delete if it has no `content`."""

    path: str
    found: os.stat_result | None  # This is the entry that is replaced or deleted, as it was when it was checked.
    content: Callable[[], bytes] | None = None
    mode: int = 0
    is_link: bool = False


@dataclass
class _Step:
    path: str
    has_old: bool
    new: list[int] | None  # This is the fingerprint of the new file, if there is one.


@dataclass
class _Plan:
    run_id: str
    steps: list[_Step] = field(default_factory=list)
    # These have the mode of each folder by its path, outermost first.
    created_folders: dict[str, int] = field(default_factory=dict)
    removed_folders: dict[str, int] = field(default_factory=dict)


class Conflict(ChidoriError):
    """The folder is not as the changes need it to be."""

    def __init__(self, folder: Folder, problems: Sequence[str]) -> None:
        named = "; ".join(problems[:_PATHS_NAMED])
        more = f"; and {len(problems) - _PATHS_NAMED:,} more" if len(problems) > _PATHS_NAMED else ""
        super().__init__(f"nothing was changed in {folder.path}: {named}{more}")


class Transaction:
    """Holds the folder's lock for as long as the folder is open, so that two commands never work on it at once."""

    def __init__(self, folder: Folder, run_id: str) -> None:
        self._folder = folder
        self._run_id = run_id
        try:
            fcntl.flock(folder.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ChidoriError(f"another chidorictl is changing {folder.path}; wait until it has ended") from None
        except OSError:  # Some network file systems cannot lock a folder.
            pass

    def undo_interrupted(self) -> bool:
        """Undo what a killed transaction of the same run left, and return whether there was one."""
        plan = self._saved_plan()
        if plan and plan.run_id != self._run_id:
            raise ChidoriError(
                f"the changes of run {plan.run_id} are only partly in {self._folder.path}; "
                f"first finish `chidorictl apply {plan.run_id} --to {self._folder.path}`, or add --undo to that"
            )
        if plan:
            self._undo(plan)
        self._clean_up()
        return plan is not None

    @contextmanager
    def applying(
        self, edits: Sequence[Edit], added_folders: dict[str, int], removed_folders: Iterable[str]
    ) -> Iterator[None]:
        """Make the edits, and commit them once the block has ended. Any error until then undoes them.

        The folders that the edits need are created too. A folder is removed only if it is empty by then.
        """
        plan = self._plan_folders(edits, added_folders, removed_folders)
        if not (edits or plan.created_folders or plan.removed_folders):
            yield
            return
        try:
            self._stage(plan, edits)
            self._carry_out(plan, edits)
            yield
        except BaseException:
            self.undo_interrupted()
            raise
        self._commit(plan)

    def _plan_folders(self, edits: Sequence[Edit], added: dict[str, int], removed: Iterable[str]) -> _Plan:
        """Decide which folders to create and remove. Raises `Conflict` if anything stands in the way of a new entry."""
        folder, plan, problems = self._folder, _Plan(self._run_id), []
        written = [edit.path for edit in edits if edit.content]
        deleted = {edit.path for edit in edits if not edit.content}
        needed = {each: 0o777 for path in (*written, *added) for each in folders_of(path)} | added
        for path in sorted(needed):
            if folder.status(path) is None or path in deleted:
                plan.created_folders[path] = needed[path]
            elif not folder.is_folder(path):
                problems.append(f"{wording.path(path)} is a link or a file, where a folder is needed")
        emptied = set(removed) - needed.keys()
        for path in filter(folder.is_folder, written):
            inside = list(self._walk(path))
            emptied.update(each for each in inside if each not in deleted)
            if not all(each in deleted or folder.is_folder(each) for each in inside):
                problems.append(f"{wording.path(path)} is a folder with other files in it")
        for path in sorted(filter(folder.is_folder, emptied)):
            status = folder.status(path)
            plan.removed_folders[path] = status.st_mode if status else 0o777
        if any(path.partition("/")[0].lower() == STAGING for path in (*written, *deleted, *added, *emptied)):
            problems.append(f"the run has changed {STAGING}, a name that this command needs")
        if problems:
            raise Conflict(folder, problems)
        return plan

    def _walk(self, path: str) -> Iterator[str]:
        pending = [path]
        while pending:
            yield (each := pending.pop())
            if self._folder.is_folder(each):
                pending += (f"{each}/{name}" for name in self._folder.names_in(each))

    def _stage(self, plan: _Plan, edits: Sequence[Edit]) -> None:
        folder, is_small = self._folder, len(edits) <= _MAX_SINGLE_SYNCS
        folder.create_folder(STAGING, 0o700)
        folder.create_file(f"{STAGING}/.gitignore", b"*\n", 0o644, sync=False)
        for number, edit in enumerate(edits):
            if edit.content and edit.is_link:
                folder.create_link(_new(number), edit.content())
            elif edit.content:
                folder.create_file(_new(number), edit.content(), edit.mode, sync=is_small)
            plan.steps.append(_Step(edit.path, edit.found is not None, _fingerprint(folder.status(_new(number)))))
        if not is_small:
            os.sync()
        folder.create_file(f"{_PLAN}.part", orjson.dumps(plan), 0o600, sync=True)
        folder.move(f"{_PLAN}.part", _PLAN)
        folder.sync_parent(_PLAN)
        folder.sync_parent(STAGING)

    def _carry_out(self, plan: _Plan, edits: Sequence[Edit]) -> None:
        for number, edit in enumerate(edits):
            if not edit.content:
                self._move_away(number, edit)
        for path in reversed(plan.removed_folders):
            self._folder.remove_if_empty(path)
        for path, mode in plan.created_folders.items():
            self._folder.create_folder(path, mode)
        for number, edit in enumerate(edits):
            if edit.content:
                self._move_away(number, edit)
                self._folder.move(_new(number), edit.path)

    def _move_away(self, number: int, edit: Edit) -> None:
        """Free an edit's path. Staging can take a while, so the entry is checked once more."""
        if _fingerprint(self._folder.status(edit.path)) != _fingerprint(edit.found):
            raise Conflict(self._folder, [f"{wording.path(edit.path)} has just changed"])
        if edit.found:
            self._folder.move(edit.path, _old(number))

    def _undo(self, plan: _Plan) -> None:
        """Put everything back. If this is interrupted in turn, it can be repeated."""
        folder, steps = self._folder, list(enumerate(plan.steps))
        moved_away = {number: step.path for number, step in steps if folder.status(_old(number))}
        planned_folders = plan.created_folders | plan.removed_folders
        placed, edited = {}, []
        for number, step in steps:
            is_placed = step.new and not step.has_old and not folder.status(_new(number))
            if (is_placed or number in moved_away) and (status := folder.status(step.path)):
                if _fingerprint(status) == step.new:
                    placed[number] = step.path
                elif not (folder.is_folder(step.path) and step.path in planned_folders):
                    edited.append(step.path)
        if edited:
            raise ChidoriError(
                f"{wording.some_paths(edited, len(edited), _PATHS_NAMED)} changed after an apply to {folder.path} was "
                "interrupted; move each of them away, and repeat this command"
            )
        for number, path in placed.items():
            folder.move(path, _new(number))
        for path in reversed(plan.created_folders):
            folder.remove_if_empty(path)
        for path, mode in plan.removed_folders.items():
            with suppress(FileExistsError):
                folder.create_folder(path, mode)
        for number, path in moved_away.items():
            folder.move(_old(number), path)
        self._commit(plan)

    def _commit(self, plan: _Plan) -> None:
        """Make the renames so far durable, and only then give up the means to undo them."""
        paths = [*(step.path for step in plan.steps), *plan.created_folders]
        if len(paths) > _MAX_SINGLE_SYNCS:
            os.sync()
        else:
            for path in {each.rpartition("/")[0]: each for each in paths}.values():
                with suppress(OSError):  # The folder may have been removed.
                    self._folder.sync_parent(path)
        self._folder.remove(_PLAN)
        self._folder.sync_parent(_PLAN)
        self._clean_up()

    def _clean_up(self) -> None:
        if self._folder.is_folder(STAGING):
            shutil.rmtree(STAGING, dir_fd=self._folder.descriptor)

    def _saved_plan(self) -> _Plan | None:
        if not self._folder.status(_PLAN):
            return None
        try:
            saved = orjson.loads(self._folder.read(_PLAN))
            return _Plan(**saved | {"steps": [_Step(**step) for step in saved["steps"]]})
        except (ValueError, TypeError, KeyError):
            raise ChidoriError(f"{self._folder.path / _PLAN} is damaged; move its folder away") from None


def _new(number: int) -> str:
    return f"{STAGING}/new-{number}"


def _old(number: int) -> str:
    return f"{STAGING}/old-{number}"


def _fingerprint(status: os.stat_result | None) -> list[int] | None:
    """Return facts that change when an entry is edited or replaced, but not when it is renamed."""
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode] if status else None
