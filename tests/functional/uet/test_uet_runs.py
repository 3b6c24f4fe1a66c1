"""UET under load and under faults, and what the tools make of its captures."""

import json
import statistics

import pytest
import tshark
from running import LARGE, fault, flow, mrc_command
from shapes import SHAPES, settings_of

import mrc_stack as mrc

ALGORITHMS = ["uet-1.0-nscc", "rccc"]
FRAME_BYTES = 4096 + 150  # on the wire, under receiver credits


def run(algorithm="uet-1.0-nscc", fabric=(), pcap=None, **tables):
    fabric = {"transport": "uet", "wire": "memory", "cc": {"algorithm": algorithm}, **dict(fabric)}
    result = mrc.run({"fabric": fabric, **tables}, pcap=pcap)
    assert all(each.verified for each in result.flows)
    return result


@pytest.mark.parametrize(
    ("senders", "kib", "planes"), [(7, 2048, 1), (31, 512, 8), (255, 64, 1), (255, 128, 8)]
)
def test_under_credits_an_incast_keeps_close_to_the_wire(senders, kib, planes):
    fabric = {"hosts": 256, "leaves": 16, "spines": 16, "planes": planes}
    pattern = {"kind": "incast", "dst": "h0", "src": f"h{256 - senders}-h255", "size": kib << 10}
    result = run("rccc", fabric, pattern=[pattern])
    wire_us = senders * kib / 4 * FRAME_BYTES * 8 / (planes * 1e5)
    assert wire_us < max(each.completion_us for each in result.flows) < 1.15 * wire_us
    assert result.flows[-1].limited_by == "the receiver's credits"


def test_an_incast_that_drops_the_first_packets_retires_no_path():
    fabric = {"hosts": 256, "leaves": 16, "spines": 16, "planes": 1}
    incast = {"kind": "incast", "dst": "h0", "src": "h1-h255", "size": "64KiB"}
    result = run(fabric=fabric, pattern=[incast])
    assert result.totals.dropped > 0
    assert not [each for each in result.events if each.state == "ASSUMED_BAD"]


def test_packets_dropped_from_a_first_burst_retire_no_path_though_their_neighbours_arrived():
    fabric = {"hosts": 47, "leaves": 2, "spines": 4, "planes": 1, "mtu": 256, "seed": 3263452951}
    flows = [flow(8192, f"h{src}", "h0", qps=4) for src in range(1, 47)]
    result = run("rccc", fabric, flow=flows)
    assert result.totals.dropped > 0
    assert not [each for each in result.events if each.state == "ASSUMED_BAD"]


def test_hundreds_of_waiting_senders_do_not_fill_the_port_with_requests_for_credit():
    fabric = {"hosts": 16, "leaves": 1, "planes": 1, "mtu": 256, "link_rate": "10Gbps"}
    flows = [flow(57344, f"h{src}", "h0", qps=32) for src in range(1, 16)]
    result = run("rccc", fabric, flow=flows)
    [last_hop] = [link for link in result.links if link.dst == "h0"]
    packets = sum(each.packets for each in result.flows)
    assert last_hop.frames - last_hop.trimmed - packets < packets


@pytest.mark.parametrize(("outage_us", "late_us"), [(340, 150), (700, 150), (1_000_000, 1400)])
def test_it_resumes_soon_although_the_target_has_never_answered(outage_us, late_us):
    fabric = {"planes": 2, "leaves": 3, "spines": 4, "hosts": 8}
    fabric |= {"link_rate": "400Gbps", "link_latency": "100ns"}
    faults = [fault("down", "p*-spine2"), fault("down", "h7:p1-leaf2")]
    faults.append(fault("blackhole", "h7", until=f"{outage_us}us"))
    write = flow("2MiB", "h2", "h7", message="64KiB")
    for seed in range(4):
        result = run(fabric=fabric | {"seed": seed}, flow=[write], fault=faults, timeout="2s")
        assert outage_us < result.flows[0].completion_us < outage_us + late_us


def test_under_nscc_it_agrees_with_htsim():
    fabric = {"hosts": 128, "leaves": 8, "spines": 16, "planes": 1}
    fabric |= {"link_latency": "1us", "nic_latency": "100ns"}
    flows = run(fabric=fabric, pattern=[{"kind": "permutation", "size": "2MB"}]).flows
    assert statistics.median(f.completion_us for f in flows) == pytest.approx(184, rel=0.1)
    incast = {"kind": "incast", "dst": "h0", "src": "h16-h127", "size": "500kB"}
    flows = run(fabric=fabric, pattern=[incast]).flows
    assert max(f.completion_us for f in flows) == pytest.approx(4733, rel=0.1)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_lone_flow_gets_the_whole_nic(tmp_path, algorithm, shape):
    result = run(algorithm, settings_of(shape, tmp_path), flow=[flow("16MiB", dst="h5")])
    assert result.flows[0].goodput_gbps > 0.93 * 200


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize(
    ("target", "kind", "planes_left"),
    [("p0-spine0", "blackhole", 8), ("h0:p1-leaf0", "down", 7), ("h15:p1-leaf3", "down", 7)],
)
def test_it_steers_around_a_failure_long_before_routes_do(algorithm, target, kind, planes_left):
    faults = [fault(kind, target, at="20us")]
    [only] = run(algorithm, LARGE, flow=[flow("64MiB", dst="h15")], fault=faults).flows
    assert only.goodput_gbps > 0.88 * 100 * planes_left
    assert only.timeouts == 0


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("at", ["0us", "30us"])
def test_it_resumes_soon_after_a_long_outage(algorithm, at):
    faults = [fault("blackhole", "h2", at=at, until="20ms")]
    [only] = run(algorithm, flow=[flow("8MiB")], fault=faults).flows
    assert 20_000 < only.completion_us < 20_700


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_it_finds_the_one_spine_that_is_left(algorithm):
    faults = [fault("blackhole", f"p0-spine{n}") for n in range(7)]
    fabric = {"planes": 1, "spines": 8}
    [only] = run(algorithm, fabric, flow=[flow("1MiB")], fault=faults).flows
    assert only.completion_us < 2000


def test_credits_follow_a_slow_host():
    faults = [fault("slow-host", "h0", link_rate="20Gbps")]
    pattern = {"kind": "incast", "dst": "h0", "size": "4MiB"}
    flows = run("rccc", {"planes": 1}, pattern=[pattern], fault=faults).flows
    assert sum(each.goodput_gbps for each in flows) > 18
    assert sum(each.retransmits for each in flows) < 0.01 * sum(f.packets for f in flows)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    pcap = tmp_path_factory.mktemp("uet") / "incast.pcapng"
    pattern = {"kind": "incast", "dst": "h0", "size": "256KiB"}
    faults = [fault("down", "p0-leaf1:p0-spine0", at="10us")]
    return pcap, run("rccc", {"planes": 2}, pcap, pattern=[pattern], fault=faults)


def test_explain_finds_in_a_capture_what_the_run_counted(recorded):
    pcap, result = recorded
    story = json.loads(mrc_command("explain", pcap, "--json").stdout)
    assert (story["mrc_frames"], story["notes"]) == (0, [])
    told = {each["src"]: each for each in story["flows"]}
    for each in result.flows:
        own = told[each.src]
        assert (own["transport"], own["pdcs"], own["bytes"]) == ("uet", 1, each.bytes)
        assert own["retransmits"] == each.retransmits > 0
    assert story["totals"]["trimmed"] == result.totals.trimmed > 0
    checked = mrc_command("explain", pcap, "--check")
    assert checked.returncode == 2
    assert "only MRC's rules" in checked.stderr


def test_wireshark_dissects_every_frame(recorded):
    pcap, result = recorded
    rows = tshark.fields(
        pcap, "uet.crc.status", "uet.trimmed", "uet.nack.code", "uet.ses.initiator"
    )
    assert all(row["uet.crc.status"] == "1" or row["uet.trimmed"] == "1" for row in rows)
    assert sum(bool(row["uet.trimmed"]) for row in rows) == result.totals.trimmed
    assert {row["uet.nack.code"] for row in rows} == {"", "0x02"}
    assert len({row["uet.ses.initiator"] for row in rows} - {""}) == len(result.flows)
