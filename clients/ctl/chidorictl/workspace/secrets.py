"""Puts the real values back where stored files have the placeholders of secrets.

The store never has those values, so they come from the environment of this command.
"""

import os
from collections.abc import Iterable

from chidori_client.errors import ChidoriError
from chidori_common.redaction.credentials import credentials_among, variable_of
from chidori_common.redaction.placeholders import PLACEHOLDER, fill, name_for, unescape
from chidori_common.views import wording
from chidori_proto.v1.common_pb2 import File
from chidorictl.workspace.download import Changes, Contents

_RUN_TOKEN = "CHIDORI_RUN_TOKEN"  # This secret ends with its lease, so there is no value to keep.


def secrets_in(stored: bytes) -> set[str]:
    """Return the names of the secrets whose placeholders a stored content has."""
    names: set[str] = set()
    fill(stored, names.add)
    return names - {_RUN_TOKEN}


def with_secrets(files: Iterable[File], contents: Contents) -> list[str]:
    """Return the paths of the files that have a placeholder."""
    return sorted({file.path for file in files if secrets_in(contents.of(file))})


class ExactContents:
    """The contents of changed files as they should be on the user's disk. It refuses any that would lose a secret.

    An agent that was not given a secret reads its placeholder as plain text, and may write that back. A line that it
    has kept as it was gets the value again. Anywhere else, the agent would choose where the value goes.
    """

    def __init__(self, changes: Changes, contents: Contents) -> None:
        self._contents = contents
        self._hidden: set[str] = set()  # These secrets are in the files that the run started with and then changed.
        self._kept_lines: dict[bytes, bytes] = {}  # This maps their lines, as such an agent saw them, to stored lines.
        self._values: dict[str, str] = {}
        self.variables: set[str] = set()  # These variables have supplied values.
        for change in changes.files:
            if change.before and (names := secrets_in(stored := contents.of(change.before))):
                self._hidden |= names
                self._kept_lines |= {unescape(line): line for line in stored.splitlines() if secrets_in(line)}

    def before(self, file: File) -> bytes:
        return self._filled(file, self._contents.of(file))

    def after(self, file: File) -> bytes:
        stored = self._contents.of(file)
        if self._hidden and PLACEHOLDER.search(stored):
            stored = b"".join(self._restored(file, line) for line in stored.splitlines(keepends=True))
        return self._filled(file, stored)

    def _restored(self, file: File, stored_line: bytes) -> bytes:
        as_seen = unescape(stored_line)
        if lost := (secrets_in(as_seen) - secrets_in(stored_line)) & self._hidden:
            text = as_seen.rstrip(b"\r\n")
            if text not in self._kept_lines:
                raise _would_lose(file.path, min(lost))
            return self._kept_lines[text] + as_seen[len(text) :]
        return stored_line

    def _filled(self, file: File, stored: bytes) -> bytes:
        for name in sorted(secrets_in(stored) - self._values.keys()):
            self._learn(name, file)
        return fill(stored, self._values.get)

    def _learn(self, name: str, file: File) -> None:
        variables = {each: value for each, value in os.environ.items() if name_for(each) == variable_of(name) and value}
        for credential in credentials_among(variables, certain=variables).values():
            self._values |= {name_for(part): value for part, value in credential.parts.items()}
        if name not in self._values:
            raise ChidoriError(
                f"nothing was changed: {wording.path(file.path)} holds the secret {name}, whose value is never "
                f"stored; set the variable {variable_of(name)}, and repeat this command"
            )
        self.variables.update(variables)


def _would_lose(path: str, name: str) -> ChidoriError:
    return ChidoriError(
        f"nothing was changed: {wording.path(path)} would get a placeholder in place of the secret {name}, which the "
        "agent never saw; extract the files into a new folder with `chidorictl files -o`, and merge that one by hand"
    )
