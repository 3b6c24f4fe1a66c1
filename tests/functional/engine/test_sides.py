"""The two sides of a fabric run ahead of each other in turns, which nobody can see."""

import pytest
import trio
from running import Transfer

import mrc_stack as mrc
from mrc_stack._base.public import core_of
from mrc_stack._engine.engine import NEVER
from mrc_stack._native import lib


async def start_write(fabric):
    transfer = Transfer(fabric, 3 << 20)
    sender, _ = await fabric.connect("h0", "h2")
    return sender, transfer


@pytest.mark.parametrize("nic_latency", ["500ns", "1us", "1.8us"])
async def test_a_run_whose_wall_time_is_spent_leaves_all_nodes_at_one_time(nic_latency):
    async def post(fabric):
        sender, transfer = await start_write(fabric)
        sender.qp.post_write(transfer.source, transfer.target.remote)
        await fabric.sleep("5us")
        return core_of(fabric).engine

    digests = {}
    async with mrc.open_fabric(wire="memory", nic_latency=nic_latency) as fabric:
        engine = await post(fabric)
        for _ in range(24):
            assert engine.call(lib.mrc_engine_run, NEVER, 0) == lib.MRC_STOP_BUDGET
            digests[engine.now] = fabric.digest
    assert len(set(digests.values())) > 5

    async with mrc.open_fabric(wire="memory", nic_latency=nic_latency) as fabric:
        engine = await post(fabric)
        for time_ps, digest in digests.items():
            await core_of(fabric).clock.sleep_until(time_ps)
            assert fabric.digest == digest


async def test_a_capture_of_part_of_a_run_is_in_time_order_and_changes_nothing(tmp_path):
    async def capture_between(start, length):
        async with mrc.open_fabric(wire="memory") as fabric, trio.open_nursery() as nursery:
            sender, transfer = await start_write(fabric)
            nursery.start_soon(transfer.write, sender)
            await fabric.sleep(start)
            with fabric.capture(tmp_path / "part.pcapng", snaplen=64) as capture:
                await fabric.sleep(length)
            await fabric.sleep("100us")
            assert transfer.arrived
            return fabric.digest, [(each.time, each.sniffed_on) for each in capture.packets()]

    digest, whole = await capture_between("0us", "30us")
    part_digest, part = await capture_between("6.1us", "4us")
    assert part_digest == digest
    assert part == [each for each in whole if 6100 <= each[0] * 10**9 < 10100]
    assert [time for time, _ in part] == sorted(time for time, _ in part)
    assert len({link for _, link in part}) > 30
