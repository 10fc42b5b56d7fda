"""The slow work on a large value, done before it is matched or recorded, so that other runs go on meanwhile.

Whatever is wrong with one is left for the ordinary checks to find, and to put into words.
"""

import asyncio
from contextlib import suppress

import orjson

from chidori_journal.errors import Invalid
from chidori_journal.model import values
from chidori_journal.replay.matching import Call
from chidori_proto.v1 import host_call_pb2 as pb
from chidorid.effects.base import Ending
from chidorid.persistence.staging import LARGE_ABOVE_BYTES, store_ahead
from chidorid.redaction.vault import Vault
from chidorid.runs.run import Run
from chidorid.sessions.messages import intake
from chidorid.subprocesses import value_check


def is_large(message: pb.Call | pb.Completion | pb.Finish) -> bool:
    return len(_value_of(message)) > LARGE_ABOVE_BYTES


async def call_of(run: Run, vault: Vault, message: pb.Call, *, will_be_stored: bool) -> Call:
    call = await asyncio.to_thread(intake.call_of, message)
    if await _is_valid(run, call.args):
        concealed = await asyncio.to_thread(vault.concealer().json, call.args)
        with suppress(Invalid):
            intake.take_args(run, vault, call, orjson.loads(call.args), concealed)
    if call.checked is not None and will_be_stored:
        await store_ahead(run.engine, call.args)
        if content := run.engine.effects[call.function].file_in(call.checked):
            await store_ahead(run.engine, content, is_file=True)
    return call


async def ending_of(
    run: Run, vault: Vault, message: pb.Completion | pb.Finish, *, will_be_stored: bool
) -> Ending | None:
    exact = await asyncio.to_thread(lambda: values.repair(_value_of(message)))
    if message.HasField("failure") or not await _is_valid(run, exact):
        return None
    value = await asyncio.to_thread(vault.concealer().json, exact)
    if value is not exact:
        vault.note(value)
    if will_be_stored:
        await store_ahead(run.engine, value)
    return Ending(value)


def _value_of(message: pb.Call | pb.Completion | pb.Finish) -> bytes:
    if isinstance(message, pb.Call):
        return message.args
    return message.result if isinstance(message, pb.Completion) else message.output


async def _is_valid(run: Run, data: bytes) -> bool:
    limits = run.engine.limits
    return len(data) <= limits.value_bytes and await asyncio.to_thread(value_check.passes, data, limits)
