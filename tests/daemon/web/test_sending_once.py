"""The daemon's HTTP client does not repeat an unsafe request by itself."""

import asyncio
from contextlib import closing

import aiohttp
import pytest
from yarl import URL

from chidorid.web.client import Client
from support.site import Site


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_a_request_whose_connection_drops_is_sent_once(method):
    async def send(url):
        client = Client()
        try:
            async with client.request(method, URL(url), {}, b"1", 30, private=True):
                pass
        finally:
            await client.close()

    with closing(Site()) as site:
        site.pages["/"] = lambda page: setattr(page, "close_connection", True)
        with pytest.raises(aiohttp.ClientError, match="disconnected"):
            asyncio.run(send(site.url))
        assert [visit.method for visit in site.visits] == [method]
