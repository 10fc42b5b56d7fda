"""The routes that describe the server itself. They need no token, and say nothing of any run."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from typing_extensions import TypedDict

from chidori_journal.errors import StoreUnavailable
from chidorid.api.http import openapi
from chidorid.api.http.routing import route


class Health(TypedDict):
    """`status` is `ok`."""

    status: str


class ServerRoutes:
    def __init__(self, groups: Sequence[type], store_error: Callable[[], str], is_stopping: Callable[[], bool]) -> None:
        self._groups = groups
        self._store_error = store_error
        self._is_stopping = is_stopping

    @route("GET", "/healthz", None)
    async def get_health(self) -> Health:
        """Succeed while the daemon is the active one and can commit, and otherwise fail with the status 503."""
        if self._is_stopping():
            raise StoreUnavailable("the daemon is stopping")
        if self._store_error():
            raise StoreUnavailable("commits to the store are failing; see `chidorictl daemon status`")
        return {"status": "ok"}

    @route("GET", "/openapi.json", None)
    async def get_openapi(self) -> dict[str, Any]:
        """Return this document."""
        return self._document

    @cached_property
    def _document(self) -> dict[str, Any]:
        return openapi.document(self._groups)
