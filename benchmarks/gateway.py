"""Measures how much the gateway delays the first token of a streamed reply, against a local stand-in provider."""

import asyncio
import os
import statistics
import time

import aiohttp
from aiohttp import web
from systems import own_daemon
from targets import Targets

from chidori_client import Client, chidori

REQUESTS = 300


async def provider(request: web.Request) -> web.StreamResponse:
    await request.read()
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(b'data: {"choices": [{"delta": {"content": "first"}}]}\n\n')
    await asyncio.sleep(0.01)
    await response.write_eof(b"data: [DONE]\n\n")
    return response


async def first_token_ms(http: aiohttp.ClientSession, base_url: str, key: str) -> float:
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": os.urandom(500).hex()}]}
    started = time.perf_counter()
    async with http.post(f"{base_url}/chat/completions", json=body, headers={"x-api-key": key}) as response:
        assert b"first" in await response.content.readline()
        elapsed = time.perf_counter() - started
        await response.read()
    return 1000 * elapsed


async def added_ms() -> float:
    app = web.Application()
    app.router.add_post("/v1/chat/completions", provider)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    os.environ.pop("OPENAI_API_KEY", None)  # The daemon refuses a caller who has an API key that the daemon lacks.
    direct = os.environ["OPENAI_BASE_URL"] = f"http://127.0.0.1:{runner.addresses[0][1]}/v1"

    async def main() -> list[list[float]]:
        async with aiohttp.ClientSession() as http:
            routes = (direct, ""), (chidori.gateway.openai_base_url, chidori.gateway.api_key)
            return [[await first_token_ms(http, *route) for route in routes] for _ in range(REQUESTS)]

    with own_daemon():
        async with Client() as client:
            without, through = map(statistics.median, zip(*await client.run(main), strict=True))
    await runner.cleanup()
    print(f"first token, median of {REQUESTS}: {without:.2f} ms direct, {through:.2f} ms through the gateway")
    return through - without


if __name__ == "__main__":
    targets = Targets()
    targets.at_most(5, "ms added by the gateway", asyncio.run(added_ms()))
    targets.exit()
