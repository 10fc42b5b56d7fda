"""Who is calling, and whether they may."""

import hmac
import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import grpc
import orjson

from chidori_journal.errors import Conflict, Forbidden, Invalid, NotFound, StoreUnavailable, Unauthenticated
from chidori_journal.model.values import digest
from chidori_journal.storage.store import Write
from chidori_journal.storage.writer import Writer
from chidorid.api.grpc.errors import Context, Refusal
from chidorid.clock import now_ms
from chidorid.runs.engine import Engine
from chidorid.runs.run import Run

ROLES = ("operator", "approver", "worker", "reader")

_READ = {"Runs/Get", "Runs/List", "Runs/ReadOutput", "Runs/Stats", "Runs/Export", "Runs/CheckPolicy", "History/*"}
_READ |= {"Runs/CompleteId", "Branch/ListBranches", "Branch/GetSource", "Admin/Status", "Admin/ListLeases"}
# An operator may call anything, and a method that is added is theirs alone until it is listed here.
_METHODS = {
    "reader": _READ,
    "approver": _READ | {"Runs/Answer", "Runs/Approve", "Runs/Resolve", "Runs/Signal"},
    "worker": {"Runs/Start", "Runs/Acquire", "Runs/Serve", "Runs/Upload", "Runs/Get", "History/Watch"},
}
# They would hang until the store took writes again, and then do what their caller had long given up on.
_WRITES = re.compile(
    r"/chidori\.v1\.(Runs/(Start|Acquire|Resume|Answer|Resolve|Approve|Signal|Cancel|Upload|Fork|Import)"
    r"|Branch/(PutSource|ResumeBranch|Rerun)|Admin/CreateToken)"
)
# These check a run's token, which is in their messages; or tell nothing of any run.
_OPEN = re.compile(r"/(chidori\.v1\.(HostCall/\w+|Branch/FanOut)|grpc\.(health|reflection)\..*)")
_NAME = re.compile(r"[A-Za-z0-9][\w.@-]{0,63}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Principal:
    role: str
    name: str = ""  # The local operator has none.
    created_at_ms: int = 0

    @property
    def is_operator(self) -> bool:
        return self.role == "operator"

    def require_access(self, run: Run) -> None:
        """Keep a worker to the runs that it could have started: those that run in their callers' own processes."""
        state = run.state
        if self.role == "worker" and (state.launch or state.parent or state.is_imported):
            raise Forbidden(
                f"the token {self.name} has the role worker, which reaches only attached and queued runs, "
                f"and {run.id} is neither; use a reader's or an operator's token"
            )


class Access(grpc.aio.ServerInterceptor):
    def __init__(self, engine: Engine, operator_token: str, writer: Writer) -> None:
        self._writer = writer
        self._engine = engine
        self._operator_digest = digest(operator_token.encode())
        self._named = {key.decode(): Principal(**orjson.loads(each)) for key, each in engine.store.shelf("tokens")}

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        method = handler_call_details.method
        try:
            if not _OPEN.fullmatch(method):
                self._authorize(self._principal(handler_call_details.invocation_metadata), method)
            if self._writer.error and _WRITES.fullmatch(method):
                raise StoreUnavailable(f"{self._writer.error}; runs go on by themselves once that is cured")
        except (Unauthenticated, Forbidden, StoreUnavailable) as error:
            refusal = Refusal.of(error)

            async def refuse(requests: object, context: Any) -> None:
                await refusal.abort(context)

            return grpc.stream_stream_rpc_method_handler(refuse)  # It reads no message, and fits any kind of call.
        return await continuation(handler_call_details)

    def caller(self, context: Context) -> Principal:
        return self._principal(context.invocation_metadata())

    def tokens(self) -> list[Principal]:
        return sorted(self._named.values(), key=lambda principal: principal.name)

    async def create(self, name: str, role: str) -> str:
        if not _NAME.fullmatch(name) or role not in ROLES:
            raise Invalid(
                f"a token's name has up to 64 letters, digits and ._@-, and its role is one of {', '.join(ROLES)}"
            )
        if any(each.name == name for each in self._named.values()):
            raise Conflict(f"there is a token {name} already; revoke it, or choose another name")
        secret, principal = f"chidori_{secrets.token_hex(24)}", Principal(role, name, now_ms())
        self._named[digest(secret.encode())] = principal
        await self._store(digest(secret.encode()), orjson.dumps(principal))
        return secret

    async def revoke(self, name: str) -> None:
        key = next((key for key, each in self._named.items() if each.name == name), None)
        if key is None:
            raise NotFound(f"there is no token {name[:80]!r}; `chidorictl token list` lists them")
        del self._named[key]
        await self._store(key, None)

    async def _store(self, key: str, value: bytes | None) -> None:
        await self._engine.committer.commit(Write(0, 0, 0, shelved=[("tokens", key.encode(), value)]))

    def _principal(self, metadata: Any) -> Principal:
        token = next((str(value) for key, value in metadata or () if key == "authorization"), "").removeprefix(
            "Bearer "
        )
        key = digest(token.encode(errors="replace"))
        if token and hmac.compare_digest(key, self._operator_digest):
            return Principal("operator")
        if key in self._named:
            return self._named[key]
        if ":" in token:
            raise Forbidden("a run's token is good only for that run's own host calls")
        problem = "the token is unknown or revoked" if token else "the request has no token"
        raise Unauthenticated(f"{problem}; set CHIDORI_TOKEN to one from `chidorictl token create`")

    @staticmethod
    def _authorize(principal: Principal, method: str) -> None:
        name = method.removeprefix("/chidori.v1.")
        if not principal.is_operator and not _METHODS[principal.role] & {name, f"{name.partition('/')[0]}/*"}:
            raise Forbidden(f"the token {principal.name} has the role {principal.role}, which may not call {name[:80]}")
