"""A disk that was full for a while is remembered for the processes that ran then."""

import asyncio
from contextlib import closing

import pytest

from chidorid.launching.disk_watch import DiskWatch
from chidorid.launching.output import Outputs
from support.disk import SmallDisk


@pytest.mark.anyio
@pytest.mark.needs("unshare")
async def test_output_may_be_cut_off_even_if_there_is_space_again_when_its_process_ends(tmp_path):
    with closing(SmallDisk(tmp_path, megabytes=4)) as disk:
        watch, (before, during, after) = DiskWatch(), map(Outputs(disk.path).of, range(3))
        watch.add(before)
        watch.add(during)
        watch.discard(before)
        disk.fill()
        async with asyncio.timeout(60):
            while not during.has_met_full_disk:
                await asyncio.sleep(0.01)
        disk.free()
        watch.add(after)
        assert [each.may_be_cut_off() for each in (before, during, after)] == [False, True, False]
