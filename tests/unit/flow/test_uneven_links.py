"""Where slow links, lost planes or late ranks take a run far from fair rates, it is refused.

In runs of each kind, the packet engine's time has been past the bound from what fair rates give.
"""

import pytest
from running import fault, flow, run

import mrc_stack as mrc

FABRIC = {"engine": "flow", "hosts": 16, "leaves": 4, "spines": 4, "planes": 4}
SLOW_PORT = [fault("slow", "h0:p0-leaf0", link_rate="25Gbps")]


def incast(senders):
    return [flow("32MiB", src=f"h{15 - number}", dst="h0") for number in range(senders)]


def collective(op, algorithm, size="64MiB", **keys):
    return [{"op": op, "algorithm": algorithm, "size": size, "iterations": 1} | keys]


def cable_list(path, slow_cable):
    cables = [(f"h{host}", f"leaf{host // 4}") for host in range(16)]
    cables += [(f"leaf{leaf}", f"spine{spine}") for leaf in range(4) for spine in range(4)]
    rows = [f"{a},{b},{50 if (a, b) == slow_cable else 100}Gbps\n" for a, b in cables]
    path.write_text("from,to,rate\n" + "".join(rows))
    return {"engine": "flow", "topology": str(path), "planes": 1}


@pytest.mark.parametrize("transport", ["mrc", "uet"])
@pytest.mark.parametrize(
    "traffic",
    [
        {"flow": incast(7)},
        {"collective": collective("alltoall", "direct", qps=4)},
        {"collective": collective("allreduce", "halving-doubling", qps=4)},
    ],
)
async def test_a_slow_port_that_several_qps_share_is_refused(transport, traffic):
    with pytest.raises(mrc.InputError, match="the fault on h0:p0-leaf0 makes uneven"):
        await run(fabric=FABRIC | {"transport": transport}, fault=SLOW_PORT, **traffic)


@pytest.mark.parametrize("planes", [2, 4, 8])
@pytest.mark.parametrize(("src", "dst"), [("h0", "h15"), ("h15", "h0")])
async def test_one_flow_through_a_slow_port_is_timed_right_or_refused(planes, src, dst):
    fabric = FABRIC | {"planes": planes, "wire": "memory"}
    tables = {"fault": SLOW_PORT, "flow": [flow("64MiB", src, dst)]}
    if planes > 2 and dst == "h0":
        with pytest.raises(mrc.InputError, match="the fault on h0:p0-leaf0 makes uneven"):
            await run(fabric=fabric, **tables)
        return
    results = [await run(fabric=fabric | {"engine": e}, **tables) for e in ("packet", "flow")]
    by_packets, by_rates = (result.flows[0].completion_us for result in results)
    assert by_rates == pytest.approx(by_packets, rel=0.03)


@pytest.mark.parametrize("sender", ["h15", "h8"], ids=["the first", "the last"])
async def test_a_slow_sender_in_an_incast_is_refused(sender):
    slow = [fault("slow", sender, link_rate="10Gbps")]
    assert (await run(fabric=FABRIC, flow=incast(8))).ok
    with pytest.raises(mrc.InputError, match=f"the fault on {sender}:.* makes uneven"):
        await run(fabric=FABRIC, flow=incast(8), fault=slow)


@pytest.mark.parametrize(
    ("changes", "faults"), [({"planes": 1}, SLOW_PORT), ({"roce": {"qp_per_port": False}}, [])]
)
async def test_a_lopsided_all_to_all_on_lossless_links_is_refused(changes, faults):
    fabric = FABRIC | {"transport": "credit", "leaves": 1} | changes
    with pytest.raises(mrc.InputError, match=r"head-of-line blocking|ranks get far ahead"):
        await run(fabric=fabric, collective=collective("alltoall", "direct"), fault=faults)


@pytest.mark.parametrize("changes", [{}, {"transport": "roce", "routing": "adaptive"}])
async def test_uplinks_of_different_rates_in_a_cable_list_are_refused(tmp_path, changes):
    flows = [flow("64MiB", src=f"h{host + 8}", dst=f"h{host}") for host in range(4)]
    assert (await run(fabric=cable_list(tmp_path / "even.csv", None) | changes, flow=flows)).ok
    uneven = cable_list(tmp_path / "uneven.csv", ("leaf0", "spine0"))
    with pytest.raises(mrc.InputError, match="the shape of the fabric makes uneven"):
        await run(fabric=uneven | changes, flow=flows)


async def test_a_slow_cable_to_a_host_counts_as_a_slow_fault_does(tmp_path):
    fabric = cable_list(tmp_path / "cables.csv", ("h0", "leaf0"))
    with pytest.raises(mrc.InputError, match="some ranks get far ahead"):
        await run(fabric=fabric, collective=collective("allreduce", "tree", "256MiB"))


@pytest.mark.parametrize(
    ("changes", "tables"),
    [
        ({"spines": 2}, collective("alltoall", "direct", hosts=[f"h{n}" for n in range(8)])),
        ({"spines": 1, "leaves": 8}, collective("broadcast", "tree", "256MiB")),
    ],
)
async def test_a_collective_whose_qps_drift_apart_on_full_uplinks_is_refused(changes, tables):
    with pytest.raises(mrc.InputError, match="some ranks get far ahead"):
        await run(fabric=FABRIC | changes, collective=tables)


async def test_a_late_rank_in_a_congested_ring_is_refused():
    fabric = FABRIC | {"transport": "roce", "planes": 1, "spines": 1}
    model = {"layers": 8, "hidden": 1024, "sequence": 64}
    hosts = [f"h{4 * (rank % 4) + rank // 4}" for rank in range(16)]
    job = {"model": model, "hosts": hosts, "dp": 16, "compute": "100ms", "overlap": False}
    assert (await run(fabric=fabric, job=[job])).ok
    with pytest.raises(mrc.InputError, match="some ranks get far ahead"):
        await run(fabric=fabric, job=[job | {"slow_gpus": {"h3": 2}}])


async def test_an_incast_under_reps_past_a_dead_link_is_refused():
    fabric = FABRIC | {"transport": "uet", "planes": 1}
    flows = [flow("16MiB", src=f"h{number}", dst="h0") for number in range(8, 16)]
    assert (await run(fabric=fabric, flow=flows)).ok
    with pytest.raises(mrc.InputError, match="the path policy reps"):
        await run(fabric=fabric, flow=flows, fault=[fault("down", "p0-leaf0:p0-spine0")])
