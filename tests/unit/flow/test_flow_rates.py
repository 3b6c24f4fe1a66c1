"""The flow engine's rates, paths and bytes, against hand counts and against the packet engine."""

import random

import pytest
from running import LARGE, fault, flow, run

import mrc_stack as mrc

FLOW, PACKET = {"engine": "flow"}, {"wire": "memory"}
ONE_PLANE = {"planes": 1, "link_rate": "400Gbps"}
PERMUTATION = [{"kind": "permutation", "size": "1MiB"}]


def bytes_by_link(result):
    return {(link.src, link.dst): link.bytes for link in result.links}


def time_us(result):
    if result.collectives:
        return result.collectives[0].step_us
    return max(each.completion_us for each in result.flows)


@pytest.mark.parametrize(
    ("fabric", "tables"),
    [
        ({}, {"flow": [flow("8MiB")]}),
        ({}, {"flow": [flow("4MiB", message="32KiB", depth=2)]}),
        ({}, {"flow": [flow("12MiB", src) for src in ("h0", "h1", "h3")]}),
        ({}, {"flow": [flow("96MiB")], "fault": [fault("down", "h2:p0-leaf1", at="20us")]}),
        ({"transport": "credit"}, {"flow": [flow("2MiB", qps=4)]}),
        ({}, {"collective": [{"op": "allreduce", "size": "4MiB"}]}),
        ({}, {"collective": [{"op": "allreduce", "size": "64KiB"}]}),
        ({}, {"collective": [{"op": "alltoall", "size": "8MiB"}]}),
    ],
)
async def test_both_engines_take_nearly_the_same_time(fabric, tables):
    exact, fast = [await run(fabric=fabric | engine, **tables) for engine in (PACKET, FLOW)]
    assert time_us(fast) == pytest.approx(time_us(exact), rel=0.08)


@pytest.mark.parametrize(
    ("fabric", "tables"),
    [
        (LARGE | ONE_PLANE, {"pattern": PERMUTATION}),
        (LARGE | {"pods": 2, "cores": 4, "ip": 4}, {"pattern": PERMUTATION}),
        ({"topology": "zcube", "hosts": 16, "roce.qp_per_port": True}, {"pattern": PERMUTATION}),
        (LARGE | ONE_PLANE, {"collective": [{"op": "alltoall", "size": "1MiB", "qps": 2}]}),
        (LARGE, {"collective": [{"op": "allreduce", "algorithm": "tree", "size": "512KiB"}]}),
    ],
)
@pytest.mark.usefixtures("_times_unchecked")
async def test_ecmp_loads_the_same_links_under_both_engines(fabric, tables):
    fabric = fabric | {"transport": "roce"}
    exact, fast = [await run(fabric=fabric | engine, **tables) for engine in (PACKET, FLOW)]
    assert bytes_by_link(fast) == pytest.approx(bytes_by_link(exact), rel=0.02, abs=10_000)


async def test_what_one_flow_cannot_use_goes_to_the_others():
    """h0 sends to two hosts, one of which also hears from two others: 1/3 for those, 2/3 left."""
    pairs = [("h0", "h1"), ("h2", "h1"), ("h3", "h1"), ("h0", "h2")]
    alone = await run(fabric=FLOW, flow=[flow("1GiB")])
    result = await run(fabric=FLOW | {"leaves": 1}, flow=[flow("1GiB", *pair) for pair in pairs])
    times = [each.completion_us / time_us(alone) for each in result.flows]
    assert times == pytest.approx([3, 3, 3, 1.5], rel=0.01)
    assert result.flows[1].limited_by == "congestion at the ports of h1"


@pytest.mark.parametrize(("first", "share"), [({"weight": 150}, 0.75), ({"strict": True}, 1)])
async def test_classes_share_a_link_however_many_qps_they_have(first, share):
    fabric = FLOW | {"leaves": 1, "classes": {"first": first, "second": {"weight": 50}}}
    flows = [flow("1GiB", **{"class": "first"}), flow("4GiB", "h1", qps=8, **{"class": "second"})]
    alone, result = await run(fabric=fabric, flow=flows[:1]), await run(fabric=fabric, flow=flows)
    times = [each.completion_us / time_us(alone) for each in result.flows]
    assert times == pytest.approx([1 / share, 5], rel=0.01)


async def test_a_fault_splits_the_uplinks_and_each_keeps_its_bytes_and_series():
    dead = fault("down", "p0-leaf0:p0-spine1", at="5ms")
    result = await run(fabric=FLOW | LARGE, flow=[flow("1GiB", "h0", "h4")], fault=[dead])
    links = {(link.src, link.dst): link for link in result.links}
    share = 5000 / time_us(result)
    usual = links["p1-leaf0", "p1-spine1"].bytes
    assert usual == pytest.approx((1 << 30) * 1.04 / 32, rel=0.02)
    assert links["p0-leaf0", "p0-spine1"].bytes == pytest.approx(usual * share, rel=0.02)
    assert links["p0-spine2", "p0-leaf1"].bytes == pytest.approx(usual * (4 - share) / 3, rel=0.03)
    assert links["p0-leaf1", "p0-spine1"].bytes == 0
    for link in links.values():
        sampled = sum(link.series_gbps) * result.interval_us * 125
        assert sampled == pytest.approx(link.bytes, rel=0.002)


async def test_a_dead_uplink_holds_back_every_plane_of_a_long_transfer():
    tables = {"fabric": FLOW | LARGE, "pattern": [{"kind": "permutation", "size": "1GiB"}]}
    hurt = await run(**tables, fault=[fault("down", "p0-leaf0:p0-spine1")])
    assert time_us(hurt) / time_us(await run(**tables)) == pytest.approx(4 / 3, rel=0.04)


async def test_a_sample_of_the_paths_fills_some_uplinks_first_but_adds_no_bytes():
    """Above 4,096 hosts a QP holds 16 of its paths in each of 8 planes."""
    flows = [flow("64MiB", f"h{n}", f"h{n + 64}") for n in range(64)]
    fabrics = [
        FLOW | {"hosts": 64 * n, "leaves": n, "spines": 64, "detail": "summary"} for n in (2, 65)
    ]
    with pytest.raises(mrc.InputError, match="EVs fall by chance"):
        await run(fabric=fabrics[1], flow=flows)
    flows.append(flow("64MiB", "h64", "h65", start="5ms"))  # whose end is not in doubt
    small, large = [await run(fabric=fabric, flow=flows) for fabric in fabrics]
    ratio = large.flows[0].completion_us / small.flows[0].completion_us
    assert 1.12 < ratio < 1.32  # the packet engine's median and last flow
    assert max(bytes_by_link(large).values()) == pytest.approx(max(bytes_by_link(small).values()))


async def test_roce_waits_for_the_first_timeout_after_routes_have_changed():
    fabric = ONE_PLANE | {"transport": "roce", "roce.reconverge": "50ms"}
    for spine in ("p0-spine0", "p0-spine1"):  # one has its data, and one its data or its ACKs
        tables = {"flow": [flow("2MiB", qps=4)], "fault": [fault("down", spine, at="10us")]}
        exact, fast = [await run(fabric=fabric | engine, **tables) for engine in (PACKET, FLOW)]
        assert time_us(fast) == pytest.approx(time_us(exact), rel=0.01)
        assert fast.flows[0].timeouts == exact.flows[0].timeouts > 0
        assert spine in fast.flows[0].limited_by


@pytest.mark.parametrize(("transport", "status"), [("mrc", "TIMEOUT"), ("roce", "RETRY_EXC_ERR")])
async def test_a_flow_without_a_path_fails_and_the_others_go_on(transport, status):
    flows, dead = [flow("8MiB"), flow("8MiB", "h1", "h3")], [fault("blackhole", "h2", at="20us")]
    result = await run(fabric=FLOW | {"transport": transport}, flow=flows, fault=dead)
    assert [each.status for each in result.flows] == [status, "ok"]
    assert "no working path joins h0 and h2" in result.failures[0]


async def test_one_long_transfer_is_no_stall():
    result = await run(fabric=FLOW | {"link_rate": "1Gbps"}, flow=[flow("2GiB")], timeout="100s")
    assert result.ok
    assert time_us(result) > 2e6


def random_tables(draw):
    hosts = [f"h{number}" for number in range(16)]
    classes = ["default", "gold", "urgent"]
    flows = [
        flow(draw.randrange(1 << 25), *draw.sample(hosts, 2), start=f"{draw.randrange(500)}us")
        | {"qps": draw.choice([1, 3]), "class": draw.choice(classes[: draw.choice([1, 3])])}
        for _ in range(40)
    ]
    ops = [draw.choice(["allreduce", "alltoall", "broadcast"]) for _ in range(2)]
    faults = [
        fault("down", "p0-leaf0:p0-spine*", mtbf="500us", repair="100us", until="2ms"),
        fault("slow", f"{draw.choice(hosts)}", link_rate="40Gbps", at="100us", until="700us"),
        fault("blackhole", "p1-spine2", at="300us", until="900us"),
    ]
    collectives = [{"op": op, "size": "64MiB", "hosts": draw.sample(hosts, 6)} for op in ops]
    return {"flow": flows, "collective": collectives, "fault": faults}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.usefixtures("_times_unchecked")
async def test_random_traffic_finishes_and_repeats_exactly(seed):
    """Under MRC_CHECKS the engine also checks, after each change, that all rates are fair."""
    fabric = FLOW | LARGE | {"planes": 2, "transport": ["mrc", "roce"][seed % 2]}
    fabric["classes"] = {"gold": {"weight": 150}, "urgent": {"strict": True}}
    tables = random_tables(random.Random(seed))
    first, second = [await run(fabric=fabric, **tables) for _ in range(2)]
    assert first.ok
    second.wall = first.wall
    assert first.to_json() == second.to_json()
    for each in first.flows:
        assert sum(each.plane_bytes) >= 0.999 * each.bytes
        assert each.goodput_gbps < 200
