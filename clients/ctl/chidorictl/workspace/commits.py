"""Brings the commits that a run's commands made into the user's repository.

The run's `.git` is untrusted, so git never runs in it. Only its objects are copied into a temporary repository, and
its references are read here. The user's git then hashes and checks each object that it takes.
"""

import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from chidori_client.errors import ChidoriError
from chidori_common.redaction.placeholders import fill
from chidori_proto.v1.common_pb2 import FILE_KIND_UNSPECIFIED, File
from chidorictl.exits import UsageError
from chidorictl.views.output import say
from chidorictl.workspace.download import contents_of, files_of
from chidorictl.workspace.git import GitFailed, Repository, temporary_repository

_OBJECT_FILE = re.compile(r"\.git/(objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.pack))", re.ASCII)
_REFERENCE_FILE = re.compile(r"\.git/(HEAD|packed-refs|refs/heads/.+)")
_COMMIT_ID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")


class NewBranch:
    """A branch of the user's repository that is to point at the run's last commit."""

    def __init__(self, run_id: str, folder: Path, name: str) -> None:
        """Check that the branch can be created. This changes nothing yet."""
        self._run_id, self._name, self._reference = run_id, name, f"refs/heads/{name}"
        self._repository = Repository.of_user(folder)
        try:
            self._object_format = self._repository.line("rev-parse", "--show-object-format")
        except GitFailed as error:
            raise ChidoriError(f"--branch needs a git repository at {folder}; {error}") from None
        if not self._is_valid_name():
            raise UsageError(f"{name!r} cannot be the name of a git branch")
        self._files = _git_files(run_id, None)
        self._base, self.tip = _head(run_id, _git_files(run_id, 0)), _head(run_id, self._files)
        if self.tip in ("", self._base):
            raise ChidoriError(f"run {run_id} has made no commits; leave out --branch")
        self._existing = self._commit_at(self._reference)
        if self._existing not in ("", self.tip):
            raise ChidoriError(f"the branch {name} exists already; choose another name")
        if self._base and not self._commit_at(self._base):
            raise ChidoriError(f"the repository lacks the commit {self._base}, on which the run started; fetch it")

    def copy_commits(self) -> None:
        """Add the objects to the user's repository. Until `create` is called, nothing there refers to them."""
        if self._existing:
            return
        with temporary_repository(self._object_format) as source, tempfile.TemporaryFile() as pack:
            self._fill(source)
            revisions = [self.tip, f"^{self._base}"] if self._base else [self.tip]
            with tempfile.TemporaryFile() as wanted:
                wanted.write("".join(f"{each}\n" for each in revisions).encode())
                wanted.seek(0)
                source.run("pack-objects", "--quiet", "--revs", "--stdout", stdin=wanted, stdout=pack)
            pack.seek(0)
            self._repository.run("index-pack", "--strict", "--stdin", stdin=pack)
            if source.run("log", "--format=%H", "--max-count=1", "-G__redacted_", *revisions, "--"):
                say(f"warning: commits of {self._name} have placeholders in place of secrets; look for __redacted_")

    def create(self) -> None:
        if not self._existing:
            self._repository.run("update-ref", "-m", f"chidorictl apply {self._run_id}", self._reference, self.tip, "")

    def _fill(self, source: Repository) -> None:
        """Give a temporary repository the run's objects, and let it read the user's."""
        objects = self._path_in_git("objects")
        (source.folder / "objects/info/alternates").write_bytes(bytes(objects) + b"\n")
        with suppress(FileNotFoundError):
            shutil.copyfile(self._path_in_git("shallow"), source.folder / "shallow")
        files = [file for file in self._files if _OBJECT_FILE.fullmatch(file.path)]
        with contents_of(self._run_id, files) as contents:
            for file in files:
                path = source.folder / file.path.removeprefix(".git/")
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(fill(contents.of(file), self._refuse_secret))
                if path.suffix == ".pack":
                    source.run("index-pack", str(path))

    def _refuse_secret(self, name: str) -> str:
        raise ChidoriError(f"a command of run {self._run_id} has put the secret {name} into git; leave out --branch")

    def _path_in_git(self, name: str) -> Path:
        return (self._repository.folder / self._repository.line("rev-parse", "--git-path", name)).resolve()

    def _is_valid_name(self) -> bool:
        with suppress(GitFailed):
            return self._repository.line("check-ref-format", "--branch", self._name) == self._name
        return False

    def _commit_at(self, revision: str) -> str:
        with suppress(GitFailed):
            return self._repository.line("rev-parse", "--quiet", "--verify", f"{revision}^{{commit}}")
        return ""


def _git_files(run_id: str, at_seq: int | None) -> list[File]:
    return [file for file in files_of(run_id, ".git", at_seq, with_git=True) if file.kind == FILE_KIND_UNSPECIFIED]


def _head(run_id: str, files: Sequence[File]) -> str:
    """Return the id of the commit that is checked out in a `.git` with these files, or nothing if there is none."""
    references = [file for file in files if _REFERENCE_FILE.fullmatch(file.path)]
    with contents_of(run_id, references) as contents:
        texts = {file.path.removeprefix(".git/"): contents.of(file).decode(errors="replace") for file in references}
    packed = {
        name: commit for commit, _, name in (line.partition(" ") for line in texts.get("packed-refs", "").split("\n"))
    }
    head = texts.get("HEAD", "").strip()
    if head.startswith("ref: "):
        head = (packed | texts).get(head.removeprefix("ref: "), "").strip()
    return head if _COMMIT_ID.fullmatch(head) else ""
