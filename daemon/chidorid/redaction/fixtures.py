"""Redacting a fixture on export. It may hold secrets that were stored because the daemon did not know them."""

from collections.abc import Iterable, Mapping
from typing import Any

from chidori_common.redaction import placeholders
from chidori_common.redaction.finder import Finder
from chidorid.redaction import deltas


class Redactor:
    """Searches a fixture for secrets, and replaces each with the same placeholder wherever it appears."""

    def __init__(self, contents: Iterable[tuple[str, Any]], env: Mapping[str, str], known: Mapping[str, str]) -> None:
        """Search `contents`, which pairs a description of each value's place with the value.

        `env` holds the variables of the user who exports. `known` has a dummy for each secret that already has a
        placeholder.
        """
        finder = Finder(env, taken=known)
        for where, value in contents:
            finder.search(value, where)
        self.findings = finder.findings
        self.dummies = {each.name: each.dummy for each in self.findings} | dict(known)
        self._replacer = finder.rewriter().replacer

    def redact(self, field: str, value: Any) -> Any:
        if not self.findings:
            return value
        if isinstance(value, bytes):
            return self._replacer.replace(value)
        if field == "deltas":
            whole = deltas.regroup(value, self._replacer, is_final=True)
            return [deltas.rewrite(each, self._replacer.replace) for each in whole]
        return placeholders.rewrite_value(value, self._replacer.replace)
