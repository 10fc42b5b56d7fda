"""The options that every aiohttp server of the daemon has: the HTTP API's, the gateway's and the proxy's."""

import logging
from typing import Any

from aiohttp.http import HttpProcessingError

# aiohttp would log a malformed request with its text, which can hold a token. It would also log as an error that a
# client has hung up just as its response was being written.
_CLIENTS_DOING = (HttpProcessingError, ConnectionError)
_LOG = logging.getLogger(__name__)
_LOG.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], _CLIENTS_DOING)))

SERVER_OPTIONS: dict[str, Any] = {
    "access_log": None,
    "logger": _LOG,
    "handler_cancellation": True,
    "auto_decompress": False,
}
