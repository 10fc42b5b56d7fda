"""A provider's reply is read only up to a limit, however it is framed or compressed."""

import gzip

import pytest

from chidori_client import ProviderError, chidori
from chidorid.config import LimitsConfig

SPACES = gzip.compress(b" " * 2**20)


@pytest.mark.parametrize("status", [200, 500])
def test_a_reply_over_the_limit_fails_its_call_and_is_not_asked_for_again(attached, provider, status):
    body = SPACES * (LimitsConfig().reply_bytes // 2**20 + 1)

    def answer(exchange):
        exchange.send_response(status)
        exchange.send_header("content-encoding", "gzip")
        exchange.send_header("content-length", len(body))
        exchange.end_headers()
        exchange.wfile.write(body)

    async def main():
        with pytest.raises(ProviderError, match="the reply is over the limit"):
            await chidori.prompt("hi", model="m")

    provider.will(answer)
    attached.run(main)
    assert len(provider.requests) == 1
