"""Sending a run a signal, and waiting for its reply."""

from typing import Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from chidori_common.views import shapes, wording
from chidorid.api.http.routing import Headers, JsonBody, Query, route
from chidorid.operations.access import Principal
from chidorid.operations.rules.signalling import NewSignal
from chidorid.operations.signals import SignalOperations


class SignalQuery(Query):
    wait: Literal["none", "reply"] = Field(default="none", description="With `reply`, wait for the agent's reply.")
    timeout_s: float = Field(default=60, ge=0.001, le=3600, description="The run keeps the signal after a timeout.")
    by: str = Field(default="", description="The person for whom a back end acts.")


class SignalHeaders(Headers):
    key: str = Field(default="", alias="Idempotency-Key", description="Only the first signal with this key counts.")


class Signalled(TypedDict):
    """`duplicate` is true if the key had been used before. `reply` is then the reply to the first signal."""

    run_id: str
    status: str
    duplicate: bool
    reply: NotRequired[Any]


class SignalRoutes:
    def __init__(self, signals: SignalOperations) -> None:
        self._signals = signals

    @route("POST", "/v1/runs/{run_id}/signals/{name}", SignalOperations.signal)
    async def send_signal(
        self, caller: Principal, run_id: str, name: str, query: SignalQuery, headers: SignalHeaders, body: JsonBody
    ) -> Signalled:
        """Send a signal. The body is its payload."""
        signal = NewSignal(name, body, headers.key, query.by, expects_reply=query.wait == "reply")
        if not signal.expects_reply:
            sent = await self._signals.signal(caller, run_id, signal)
            return {"run_id": sent.run.id, "status": wording.status(sent.run), "duplicate": sent.duplicate}
        asked = await self._signals.ask(caller, run_id, signal, timeout_ms=round(query.timeout_s * 1000))
        run, reply = asked.run, shapes.value(asked.reply)
        return {"run_id": run.id, "status": wording.status(run), "duplicate": asked.duplicate, "reply": reply}
