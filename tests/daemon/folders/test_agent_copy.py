"""The work on an agent's private copy ends before the copy is removed."""

import asyncio

import pytest

from chidori_journal.model.files import File
from chidorid.folders.agent_copy import AgentCopy, Notes
from chidorid.folders.private_copy import PrivateCopy


def test_a_closed_copy_does_not_write_into_the_next_one_at_its_path(tmp_path):
    async def write_late():
        old = AgentCopy(PrivateCopy(tmp_path / "copy"), Notes(epoch=1, version=0, recorded_through=0))
        await old.close()
        old.on_disk.remove()
        new = PrivateCopy(tmp_path / "copy")
        with pytest.raises(OSError, match="has been removed"):
            await old.set({"late": File("blob", 1)}, lambda _: b"x", version=1)
        assert not list(new.work.iterdir())
        new.close()

    asyncio.run(write_late())
