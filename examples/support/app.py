"""The web app. It keeps no state of its own, and its token cannot run code or administer the daemon."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from typing import Annotated

import httpx
from fastapi import Body, Depends, FastAPI, Header, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse

from chidori_client import AskTimeout, Busy, ChidoriError, Client, InvalidCall, NotFound, WrongState

MODEL = os.environ.get("CHIDORI_MODEL", "echo")
API_URL = os.environ.get("API_URL", "http://127.0.0.1:7478")  # This is `[http]` in config.toml.
HTTP_STATUSES = {InvalidCall: 400, NotFound: 404, WrongState: 409, Busy: 429}

client = Client()
api = httpx.AsyncClient(base_url=API_URL, headers={"Authorization": f"Bearer {os.environ['CHIDORI_TOKEN']}"})


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with client, api:
        yield


app = FastAPI(title="Support", lifespan=lifespan)


@app.exception_handler(ChidoriError)
async def report(request: Request, error: ChidoriError) -> JSONResponse:
    status = next((status for kind, status in HTTP_STATUSES.items() if isinstance(error, kind)), 503)
    return JSONResponse({"error": type(error).__name__}, status)


def run_id_of(customer: int, name: str) -> str:
    return f"chat-{customer}-{name}"


RunId = Annotated[str, Depends(run_id_of)]

# For customers.


@app.get("/", include_in_schema=False)
async def show_page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("chat.html"))


@app.put("/customers/{customer}/conversations/{name}", status_code=204)
async def open_conversation(customer: int, run_id: RunId) -> None:
    await client.start(
        "conversation",
        {"customer": customer},
        id=run_id,
        model=MODEL,
        queue="support",
        key=customer,
        labels={"customer": customer},
    )


@app.post("/customers/{customer}/conversations/{name}/token")
async def create_token(customer: int, run_id: RunId) -> JSONResponse:
    """Let the page talk to the daemon itself: it may read this conversation's replies, and send it messages."""
    await client.get(run_id)  # This raises unless a run has exactly this id, which is then safe in a URL.
    made = await api.post(f"/v1/runs/{run_id}/tokens", json={"signals": ["message"], "by": f"customer {customer}"})
    return JSONResponse({"url": f"{API_URL}/v1/runs/{run_id}", "token": made.raise_for_status().json()["token"]})


@app.post("/customers/{customer}/conversations/{name}/messages")
async def send_message(
    run_id: RunId,
    text: Annotated[str, Body(embed=True, min_length=1)],
    idempotency_key: Annotated[str | None, Header()] = None,
    wait: float = 30,
) -> JSONResponse:
    """Return the agent's reply. If that takes too long, repeat the request with the key that this returns."""
    try:
        reply = await client.ask(run_id, "message", text, key=idempotency_key, timeout=wait)
    except AskTimeout as timeout:
        return JSONResponse({"idempotency_key": timeout.key}, 202)
    return JSONResponse({"reply": reply})


@app.get("/customers/{customer}/conversations/{name}/events")
async def stream_replies(run_id: RunId) -> StreamingResponse:
    """Send each reply's text as it is written. After a `reset` event, that reply starts again."""
    now = (await client.get(run_id)).position

    async def events() -> AsyncIterator[str]:
        yield ": connected\n\n"
        async for event in client.watch(run_id, since=now, functions=["prompt"]):
            if event.kind in ("text", "reset"):
                yield f"event: {event.kind}\ndata: {json.dumps({'reply': event.seq, 'text': event.text})}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


@app.get("/customers/{customer}/conversations")
async def list_conversations(customer: int) -> list[dict]:
    runs = await client.list(labels={"customer": customer}, agent="conversation")
    return [{"name": run.id.removeprefix(run_id_of(customer, "")), "open": not run.is_finished} for run in runs]


@app.delete("/customers/{customer}/conversations/{name}", status_code=204)
async def close_conversation(run_id: RunId) -> None:
    await client.cancel(run_id)


# For staff.


@app.get("/refunds")
async def list_refunds() -> list[dict]:
    waits = await client.inbox(agent="conversation")
    return [
        {"id": f"{wait.run_id}/{wait.seq}/{wait.since.isoformat()}", "customer": wait.labels["customer"], **wait.args}
        for wait in waits
        if wait.kind == "approval"
    ]


@app.post("/refunds/{run_id}/{seq}/{since}/approve", status_code=204)
async def approve_refund(run_id: str, seq: int, since: datetime, staff: Annotated[str, Header()]) -> None:
    await client.approve(run_id, seq=seq, since=since, by=staff)


@app.post("/refunds/{run_id}/{seq}/{since}/deny", status_code=204)
async def deny_refund(run_id: str, seq: int, since: datetime, staff: Annotated[str, Header()]) -> None:
    await client.deny(run_id, seq=seq, since=since, by=staff)


@app.delete("/customers/{customer}")
async def erase_customer(customer: int) -> dict:
    """Delete the customer's conversations, open ones too, and their memory. No cleanup runs, so tickets stay open."""
    deletion = await client.delete(labels={"customer": customer})
    return {"conversations": len(deletion.runs), "problems": [*deletion.kept.values(), *deletion.problems]}
