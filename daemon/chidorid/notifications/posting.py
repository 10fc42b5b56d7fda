"""One attempt to hand a notification to its receiver."""

import asyncio
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

from chidorid.notifications.receivers import Receiver
from chidorid.retry_after import retry_after_s
from chidorid.settings import Settings

if TYPE_CHECKING:
    from chidorid.web.client import Client

_TIMEOUT_S = 15


@dataclass(frozen=True, slots=True)
class Refusal:
    """Why a receiver has not accepted a notification. `error` never holds the receiver's URL or its answer's body."""

    error: str
    retry_after_s: float = 0
    is_gone: bool = False  # It has answered 410, which asks for nothing more to be sent.


class Poster:
    """Signs and sends. It follows no redirect, and reaches private addresses too, since the operator chose the URL."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client: Client | None = None

    async def post(self, receiver: Receiver, message_id: str, body: bytes) -> Refusal | None:
        import aiohttp  # It is slow to import, and most daemons never need it.
        from yarl import URL

        from chidorid.web.client import Client

        self._client = self._client or Client()
        headers = receiver.headers(message_id, int(time.time()), body)
        try:
            url = URL(receiver.url)
            proxy = self._settings.proxies.choose(url.scheme, url.raw_host or "", url.port or 0)
            request = self._client.request("POST", url, headers, body, _TIMEOUT_S, private=True, proxy=proxy)
            async with asyncio.timeout(_TIMEOUT_S), request as response:
                status, wait_s = response.status, retry_after_s(response.headers)
        except TimeoutError:
            return Refusal(f"no answer in {_TIMEOUT_S} s")
        except aiohttp.ClientConnectorError as error:
            return Refusal(f"cannot connect: {error.os_error}")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return Refusal(f"the request failed ({type(error).__name__})")
        if status == 410:
            return Refusal("HTTP 410, so nothing more is sent until `chidorictl daemon reload`", is_gone=True)
        return None if 200 <= status < 300 else Refusal(f"HTTP {status}", wait_s or 0)

    async def close(self) -> None:
        if self._client:
            await self._client.close()
