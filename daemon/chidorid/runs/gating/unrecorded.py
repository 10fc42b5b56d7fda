"""The parts of a call that a person must see, but that its args leave out so that replay does not compare them."""

from typing import Any

import orjson

from chidori_journal.replay.matching import Call
from chidorid.effects.http_args import HttpArgs
from chidorid.redaction.vault import Vault

_KEY_HEADERS = ("idempotency-key", "x-idempotency-key")


def for_approval(call: Call, args: Any, vault: Vault) -> str:
    """Return a JSON object of a tool's defaults, or of a request's headers that may vary. Empty if there are none."""
    if call.defaults:
        return vault.conceal(b'{"defaults":%b}' % call.defaults).decode()
    if isinstance(args, HttpArgs):
        recorded = orjson.loads(call.args).get("headers", {})
        if headers := {name.lower(): value for name, value in args.headers.items() if name.lower() not in recorded}:
            return vault.conceal(orjson.dumps({"varying_headers": headers})).decode()
    return ""


def idempotency_key(args: Any, vault: Vault) -> str:
    """Return the key that the agent has put in a request's headers, if any."""
    headers = args.headers.items() if isinstance(args, HttpArgs) else ()
    return next((vault.conceal_text(value) for name, value in headers if name.lower() in _KEY_HEADERS), "")
