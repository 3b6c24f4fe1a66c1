"""Kinds of run in which the packet engine ends far from the fair rates' time, so that the flow
engine refuses them. Beside each stands a similar run that is answered."""

from running import LARGE, fault, flow, refused, run

FLOW = {"engine": "flow"}


def permutation(size, **keys):
    return [{"kind": "permutation", "size": size} | keys]


async def test_hashed_evs_on_full_uplinks():
    fabric = FLOW | {"hosts": 32, "leaves": 8, "spines": 4, "planes": 2, "routing": "ecmp"}
    pattern = permutation("1GiB")
    with refused("EVs fall by chance"):
        await run(fabric=fabric, pattern=pattern)
    for change in {"spines": 8}, {"routing": "adaptive"}, {"transport": "uet"}:
        assert (await run(fabric=fabric | change, pattern=pattern)).ok
    assert (await run(fabric=fabric, pattern=permutation("1GiB", qps=8))).ok


async def test_a_ring_with_a_tight_window_on_zcube_although_its_ranks_have_other_qps():
    model = {"layers": 1, "hidden": 1024, "sequence": 2048}
    job = {"model": model, "hosts": "h0-h15", "tp": 4, "dp": 4, "zero": 3, "server": 8}
    job |= {"compute": "100us", "overlap": False}
    fabric = FLOW | {"topology": "zcube", "hosts": 256, "link_rate": "50Gbps"}
    with refused("the shape of the fabric makes uneven"):
        await run(fabric=fabric, job=[job])
    assert (await run(fabric=fabric, job=[job | {"compute": "20ms"}])).ok


async def test_short_collectives_that_overlap_at_a_port():
    model = {"layers": 16, "hidden": 512, "sequence": 2048}
    job = {"model": model, "tp": 2, "pp": 8, "dp": 4, "micro_batches": 1, "compute": "90us"}
    fabric = FLOW | {"hosts": 64, "leaves": 4, "spines": 16, "planes": 1, "link_rate": "400Gbps"}
    with refused("so short"):
        await run(fabric=fabric, job=[job])
    assert (await run(fabric=fabric, job=[job | {"overlap": False}])).ok


async def test_oversubscribed_uplinks_of_which_half_are_dead():
    fabric = FLOW | LARGE | {"spines": 2, "planes": 1, "routing": "adaptive"}
    pattern = permutation("1GiB")
    with refused("p0-leaf2:p0-spine1 makes uneven"):
        await run(fabric=fabric, pattern=pattern, fault=[fault("down", "p0-leaf2:p0-spine1")])
    assert (await run(fabric=fabric, pattern=pattern)).ok


async def test_a_near_sender_among_far_ones():
    far = [flow("256MiB", "h4", "h0"), flow("256MiB", "h8", "h0", start="100us")]
    fabric = FLOW | LARGE | {"planes": 2}
    with refused("near and far senders"):
        await run(fabric=fabric, flow=[*far, flow("256MiB", "h1", "h0")])
    assert (await run(fabric=fabric, flow=[*far, flow("256MiB", "h12", "h0")])).ok


async def test_a_short_all_to_all_of_many_ranks_over_many_planes():
    fabric = FLOW | {"hosts": 24, "leaves": 2, "spines": 12}
    collective = [{"op": "alltoall", "algorithm": "direct", "size": "32MiB"}]
    with refused("so short"):
        await run(fabric=fabric | {"planes": 8}, collective=collective)
    assert (
        await run(fabric=fabric | {"planes": 1, "link_rate": "800Gbps"}, collective=collective)
    ).ok


async def test_an_all_to_all_whose_qps_collide_on_lossless_links():
    fabric = FLOW | {"hosts": 8, "leaves": 2, "planes": 1, "transport": "credit"}
    collective = [{"op": "alltoall", "algorithm": "direct", "size": "1GiB"}]
    with refused("head-of-line blocking"):
        await run(fabric=fabric | {"spines": 1}, collective=collective)
    assert (await run(fabric=fabric | {"leaves": 1}, collective=collective)).ok


async def test_short_roce_transfers_that_share_a_slow_port():
    fabric = FLOW | {"hosts": 12, "leaves": 4, "spines": 1, "planes": 1, "transport": "roce"}
    collective = {"op": "reducescatter", "algorithm": "halving-doubling", "hosts": "h0-h5"}
    collective |= {"size": "10MiB", "channels": 2, "qps": 4}
    slow = [fault("slow", "h4", link_rate="10Gbps")]
    with refused("so short"):
        await run(fabric=fabric, collective=[collective], fault=slow)
    ring = collective | {"algorithm": "ring", "size": "1GiB", "channels": 1, "qps": 1}
    assert (await run(fabric=fabric, collective=[ring], fault=slow)).ok
