"""What the daemon's HTTP servers log."""

import asyncio
import socket

import pytest
from aiohttp import web

from chidorid.api.server_options import SERVER_OPTIONS


async def write_to_a_client_that_has_gone(request):
    response = web.StreamResponse()
    await response.prepare(request)
    request.transport.close()
    await response.write(b"late")


async def fail(request):
    raise KeyError


@pytest.mark.parametrize(("handle", "errors"), [(write_to_a_client_that_has_gone, 0), (fail, 1)])
def test_a_client_that_hangs_up_is_no_error_of_the_daemons(handle, errors, caplog):
    async def exchange():
        client, accepted = socket.socketpair()
        await asyncio.get_running_loop().connect_accepted_socket(web.Server(handle, **SERVER_OPTIONS), accepted)
        reader, writer = await asyncio.open_connection(sock=client)
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        await reader.read()
        writer.close()

    asyncio.run(exchange())
    assert sum(record.levelname == "ERROR" for record in caplog.records) == errors
