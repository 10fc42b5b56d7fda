"""A disk that was full for a while is remembered for the processes that ran then."""

import asyncio
from contextlib import closing

import pytest

from chidorid.launching.disk_watch import DiskWatch
from chidorid.launching.output import Outputs
from support.box import until
from support.disk import SmallDisk


@pytest.mark.needs("unshare")
def test_output_may_be_cut_off_even_if_there_is_space_again_when_its_process_ends(tmp_path):
    async def fill_for_a_while():
        watch = DiskWatch()
        watch.add(before)
        watch.add(during)
        watch.discard(before)
        disk.fill()
        await asyncio.to_thread(until, lambda: during.has_met_full_disk)
        disk.free()
        watch.add(after)

    with closing(SmallDisk(tmp_path, megabytes=4)) as disk:
        before, during, after = map(Outputs(disk.path).of, range(3))
        asyncio.run(fill_for_a_while())
        assert [each.may_be_cut_off() for each in (before, during, after)] == [False, True, False]
