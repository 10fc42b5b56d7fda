"""Rules for taking what a process has written into its workspace. They hold for agents and commands alike."""

from collections.abc import Iterator, Mapping

from chidori_journal.model.files import File, is_internal
from chidorid.effects.context import PolicyCheck
from chidorid.folders.private_copy import Differences, Unread
from chidorid.policy.rules import Subject
from chidorid.runs.run import Run

MAX_FILE_BYTES = 128 * 2**20
BATCH_BYTES = 2 * 2**20  # More than this is stored ahead of its entries, so that other runs' commits do not wait.
_BATCH_FILES = 500


def batches(unread: list[Unread]) -> Iterator[list[Unread]]:
    batch, size = [], 0
    for each in unread:
        batch.append(each)
        size += each.size
        if size >= BATCH_BYTES or len(batch) == _BATCH_FILES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def name_with_secret(found: Differences, run: Run) -> str:
    """Return a new path that holds one of the run's secrets, without the secret. Paths are stored as they are."""
    if not run.vault.has_lasting_secrets:
        return ""
    secrets, manifest = run.vault.lasting_secrets(), run.workspace.manifest
    for path in (*found.entries, *(each.path for each in found.unread), *found.skipped):
        name = path.rpartition("/")[2]
        if secrets.text(name) != name and path not in manifest.entries and not manifest.is_folder(path):
            return secrets.text(path)
    return ""


def forbidden_change(changes: Mapping[str, File | None], policy: PolicyCheck) -> str:
    """Return a change that `workspace.write` or `workspace.delete` could not make, in words, if there is one."""
    for action in ("write", "delete"):
        target = f"workspace:{action}"
        if not policy.may_stop(target):
            continue
        for path, entry in changes.items():
            is_deleted = entry is None or entry.kind == "whiteout"
            if is_deleted != (action == "delete") or is_internal(path) or (entry and entry.kind == "folder"):
                continue
            if reason := refusal(policy, target, path):
                return f"{action} {path!r} ({reason})"
    return ""


def refusal(policy: PolicyCheck, target: str, path: str) -> str:
    """Return why the policy does not allow this without a person, or nothing if it does."""
    verdict = policy.decide(Subject(target, {"path": path}))
    if verdict.decision == "deny" or (verdict.decision == "ask" and not policy.is_always_approved(target)):
        return verdict.reason or "policy"
    return ""


def hides_files(policy: PolicyCheck) -> bool:
    """Whether the policy keeps the run from some of its files, all of which a process could read in its copy."""
    return any(policy.may_stop(f"workspace:{action}") for action in ("read", "list"))
