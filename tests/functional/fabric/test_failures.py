"""128 MiB from h0 to h2 while things break. Shares are of the same write with no fault.

They run on the memory wire. test_real_frames.py shows that veth gives the same frames under faults.
"""

import functools
import ipaddress

import pytest
import trio
from running import LARGE, Transfer, fault, flow, mrc_command, run
from scapy.utils import RawPcapNgReader

import mrc_stack as mrc

LINK, SPINE = "p3-leaf0:p3-spine1", "p3-spine1"
SPINE_USID = 0x2301
MEMORY = {"wire": "memory"}


async def write(*faults, **settings):
    result = await run(flow=[flow("128MiB")], fault=faults, fabric=MEMORY | settings)
    assert result.flows[0].verified
    return result


@functools.cache
def calm():
    return trio.run(write).flows[0]


@pytest.fixture(autouse=True)
def _measure_calm_outside_trio():
    calm()


def share(result):
    return calm().completion_us / result.flows[0].completion_us


def data_sent_by_spine(capture):
    """When each write that names the spine among its uSIDs arrived at h0's leaf, in us."""
    with RawPcapNgReader(str(capture)) as frames:
        return [
            (meta.tshigh << 32 | meta.tslow) / 1000
            for frame, meta in frames
            if meta.wirelen > 4096
            and f"{SPINE_USID:x}" in str(ipaddress.IPv6Address(frame[38:54])).split(":")
        ]


@pytest.mark.parametrize(
    ("target", "toward", "loses_data"),
    [
        (LINK, None, True),
        (LINK, SPINE, True),
        (LINK, "p3-leaf0", False),
        (SPINE, None, True),
        (SPINE, "p3-leaf1", True),
        (SPINE, "p3-leaf0", False),
    ],
)
async def test_a_blackhole_is_stepped_around(tmp_path, target, toward, loses_data):
    async with mrc.open_fabric(**MEMORY) as fabric:
        sender, _ = await fabric.connect("h0", "h2")
        transfer = Transfer(fabric, 128 << 20)
        fabric.fault("blackhole", target, toward=toward, at="200us")
        with fabric.capture(tmp_path / "h0.pcapng", "h0:p3-leaf0", snaplen=64) as capture:
            await transfer.write(sender)
    assert transfer.arrived
    assert fabric.now * 1e6 <= 1.05 * calm().completion_us
    assert (sender.stats.retransmits > 0) == loses_data
    if loses_data:
        assert 200 < max(data_sent_by_spine(capture.path)) <= 250


@pytest.mark.parametrize("until", [300, 450, 800])
async def test_a_repaired_path_is_soon_in_use_again(tmp_path, until):
    async with mrc.open_fabric(**MEMORY) as fabric:
        sender, _ = await fabric.connect("h0", "h2")
        transfer = Transfer(fabric, 128 << 20)
        fabric.fault("blackhole", LINK, at="100us", until=f"{until}us")
        with fabric.capture(tmp_path / "h0.pcapng", "h0:p3-leaf0", snaplen=64) as capture:
            await transfer.write(sender)
    assert transfer.arrived
    assert until < min(t for t in data_sent_by_spine(capture.path) if t > 150) <= until + 500
    assert [event.state for event in fabric.events if event.kind == "path"] == [
        "ASSUMED_BAD",
        "GOOD",
    ]


async def test_four_spines_going_down_cost_little():
    spines = [f"p{plane}-spine{plane % 2}" for plane in range(4)]
    result = await write(*(fault("down", spine, at="200us") for spine in spines))
    assert 1 / share(result) <= 1.10
    assert sorted(e.switches[1] for e in result.events if e.state == "ASSUMED_BAD") == spines


@pytest.mark.parametrize("target", ["h0:p3-leaf0", "h2:p3-leaf1", "p3-leaf0", "p3-leaf1"])
async def test_a_dead_nic_link_or_leaf_costs_an_eighth_until_it_is_repaired(target):
    result = await write(fault("down", target, at="100us", until="800us"))
    series, full = result.flows[0].series_gbps, calm().series_gbps
    assert result.interval_us == 20
    assert sum(series[6:40]) / sum(full[6:40]) == pytest.approx(7 / 8, abs=0.02)
    assert sum(series[42:68]) / sum(full[42:68]) == pytest.approx(1, abs=0.01)
    assert result.flows[0].timeouts == 0


@pytest.mark.parametrize("host", ["h0", "h2"])
async def test_one_nic_link_of_eight_is_enough(host):
    result = await write(*(fault("down", f"{host}:p{plane}-*") for plane in range(7)))
    assert share(result) == pytest.approx(1 / 8, abs=0.005)


async def test_one_lossy_path_costs_little():
    result = await write(fault("loss", LINK, rate="20%"))
    assert result.flows[0].retransmits > 0
    assert share(result) >= 0.95


@pytest.mark.parametrize(("rate", "least"), [("0.1%", 0.90), ("1%", 0.60)])
async def test_random_loss_into_both_nics(rate, least):
    result = await write(fault("loss", "h*", toward="h*", rate=rate))
    assert result.flows[0].retransmits > 0
    assert share(result) >= least


@pytest.mark.parametrize("policy", ["spray", "rtt"])
@pytest.mark.parametrize(
    "trouble", [fault("slow", SPINE, link_rate="25Gbps"), fault("delay", SPINE, extra="20us")]
)
async def test_a_slow_or_late_spine_costs_little(trouble, policy):
    assert share(await write(trouble, path_policy=policy)) >= 0.90


async def test_bit_flips_never_reach_memory():
    result = await write(fault("corrupt", "*", rate="0.5%"))
    assert 0 < result.totals.bad_icrc <= result.totals.corrupted


async def test_with_every_path_cut_finite_retries_fail_and_flush_the_rest():
    async with mrc.open_fabric(**MEMORY, qp={"retry_exponential": 2}) as fabric:
        sender, _ = await fabric.connect("h0", "h2")
        transfer = Transfer(fabric, 128 << 20)
        fabric.fault("blackhole", "*spine*", at="100us")
        for number in range(4):
            part = slice(number << 25, (number + 1) << 25)
            sender.qp.post_write(transfer.source[part], transfer.target.remote[part])
        statuses = [(await anext(sender.cq)).status for _ in range(4)]
    assert statuses == ["RETRY_EXC_ERR", "WR_FLUSH_ERR", "WR_FLUSH_ERR", "WR_FLUSH_ERR"]
    assert (fabric.events[-1].kind, fabric.events[-1].cause) == ("qp", "RETRY_EXC_ERR")


def test_a_run_whose_write_fails_exits_with_1(tmp_path):
    (tmp_path / "cut.toml").write_text(
        '[fabric.qp]\nretry_exponential = 2\n[[flow]]\nsrc = "h0"\ndst = "h2"\nsize = "128MiB"\n'
        '[[fault]]\nkind = "down"\ntarget = "*spine*"\nat = "100us"\n'
    )
    done = mrc_command("run", tmp_path / "cut.toml", "--wire", "memory")
    assert done.returncode == 1
    assert "RETRY_EXC_ERR" in done.stdout
    assert done.stderr.startswith("FAILED h0>h2: failed with RETRY_EXC_ERR, as no working path")


@pytest.mark.parametrize(
    ("kind", "target"), [("blackhole", "*spine*"), ("down", "h0"), ("down", "h2")]
)
async def test_with_unlimited_retries_the_write_resumes_after_repair(kind, target):
    result = await write(fault(kind, target, at="100us", until="5100us"))
    assert result.flows[0].timeouts > 0
    assert 5000 < result.flows[0].completion_us - calm().completion_us < 2 * 5000


async def test_a_job_that_denies_what_the_map_found_resends_nothing():
    async with mrc.open_fabric(**MEMORY, **LARGE) as fabric:
        broken = ["h0:p1-leaf0", "p4-spine2", "p6-leaf3:p6-spine0"]
        for target in broken:
            fabric.fault("blackhole", target)
        assert [finding.target for finding in await mrc.map_fabric(fabric)] == broken
        for target in broken:
            fabric.deny(target)
        sender, _ = await fabric.connect("h0", "h15")
        transfer = Transfer(fabric, 128 << 20, dst="h15")
        await transfer.write(sender)
    assert transfer.arrived
    assert sender.stats.retransmits == 0


async def test_a_queue_that_shows_only_as_a_delay_retires_no_path():
    """Each QP has five packets, and by chance none of some QP's is marked."""
    fabric = {"hosts": 120, "leaves": 3, "spines": 4, "planes": 1, "mtu": 256, "seed": 2436208754}
    flows = [flow(1280, f"h{src}", "h0") for src in range(1, 120)]
    result = await run(flow=flows, fabric=MEMORY | fabric)
    assert result.totals.trimmed > 200
    assert [event for event in result.events if event.state == "ASSUMED_BAD"] == []


async def test_a_probe_that_passes_a_queue_retires_no_path_where_the_last_hop_does_not_mark():
    fabric = {"hosts": 99, "leaves": 2, "spines": 4, "planes": 1, "mtu": 1024, "seed": 182479244}
    flows = [flow("4KiB", f"h{src}", "h0") for src in range(1, 99)]
    result = await run(flow=flows, fabric=MEMORY | fabric | {"queue.last_hop_ecn": False})
    assert result.totals.trimmed > 300
    assert [event for event in result.events if event.state == "ASSUMED_BAD"] == []
