"""RC's selective recovery: what is resent, what an ACK reports, and the order of every verb."""

import struct

import pytest
from baseline_runs import CREDIT, ROCE, incast, run, total
from roce_qps import rc_pair
from scapy.contrib.roce import AETH, BTH

import mrc_stack as mrc

pytestmark = pytest.mark.fabric(wire="memory", transport="roce", planes=1, routing="adaptive")

MTU = 4096
SEND_ONLY, WRITE_FIRST, WRITE_MIDDLE, WRITE_ONLY = 0x04, 0x06, 0x07, 0x0A
READ, READ_MIDDLE, READ_LAST, ACK, ATOMIC_ACK, FETCH_ADD = 0x0C, 0x0E, 0x0F, 0x11, 0x12, 0x14


def hit(fabric, host, opcode, action="drop", **match):
    """Acts on one packet on its way to `host`."""
    link = fabric.link(f"{host}:*").toward(host)
    return link.on_match(opcode=opcode, action=action, **{"count": 1} | match)


async def copy(near, far, size, verb="post_write"):
    here, there = near.memory(size, 1), far.memory(size, 2)
    expected = bytes((here if verb == "post_write" else there)[0])
    getattr(near.qp, verb)(here[1], there[1].remote)
    assert await near.statuses(1) == ["SUCCESS"]
    assert here[0] == there[0] == expected


@pytest.mark.parametrize(
    ("settings", "recovery"),
    [
        ({"transport": "roce"}, "go-back-n"),
        ({"transport": "roce", "routing": "adaptive"}, "selective"),
        ({"transport": "credit", "routing": "flowlet"}, "selective"),
        ({"transport": "roce", "routing": "adaptive", "roce.recovery": "go-back-n"}, "go-back-n"),
    ],
)
async def test_it_is_the_default_where_switches_reorder(settings, recovery):
    result = await run({"flow": [{"src": "h0", "dst": "h2", "size": 1}]}, **settings)
    assert result.fabric["roce"]["recovery"] == recovery


@pytest.mark.parametrize("opcode", [WRITE_FIRST, WRITE_MIDDLE])
@pytest.mark.parametrize("action", ["drop", "delay"])
async def test_only_a_lost_packet_is_resent_and_a_late_one_is_not(fabric, opcode, action):
    near, far = rc_pair(fabric, first_psn=2**24 - 5)
    hit(fabric, "h2", opcode, action, delay="10us" if action == "delay" else None)
    await copy(near, far, 100 * MTU + 1)
    assert (near.qp.stats.retransmits, near.qp.stats.timeouts) == (action == "drop", 0)
    assert far.qp.stats.bytes_received == 100 * MTU + 1


async def test_a_write_is_placed_around_a_gap_but_its_last_packet_waits(fabric):
    near, far = rc_pair(fabric)
    (data, source), (room, target) = near.memory(4 * MTU, 1), far.memory(4 * MTU)
    hit(fabric, "h2", WRITE_MIDDLE)
    near.qp.post_write(source, target.remote)
    await fabric.sleep("15us")
    assert room == data[:MTU] + bytes(MTU) + data[2 * MTU : 3 * MTU] + bytes(MTU)


async def test_a_selective_ack_is_a_standard_ack_with_a_bitmap(fabric, tmp_path):
    near, far = rc_pair(fabric)
    hit(fabric, "h2", WRITE_MIDDLE, psn=2)
    with fabric.capture(tmp_path / "c.pcapng", "h0:*") as capture:
        await copy(near, far, 12 * MTU)
    acks = [packet for packet in capture.packets() if AETH in packet]
    held = 0b11_1111_1110  # PSNs 3 to 11
    assert [(p[BTH].opcode, p[AETH].syndrome, p[BTH].psn, bytes(p[AETH])[4:]) for p in acks] == [
        (ACK, 0x1F, 1, held.to_bytes(4, "little")),
        (ACK, 0x1F, 11, b""),
    ]


async def test_only_the_lost_part_of_a_read_is_asked_for_again(fabric):
    near, far = rc_pair(fabric)
    hit(fabric, "h0", READ_MIDDLE, skip=20, count=3)
    await copy(near, far, 200 * MTU, "post_read")
    assert (near.qp.stats.retransmits, far.qp.stats.retransmits) == (1, 3)


@pytest.mark.fabric(mtu=256)
@pytest.mark.parametrize(("verb", "host"), [("post_read", "h0"), ("post_write", "h2")])
async def test_a_message_may_be_longer_than_the_window_of_psns(fabric, verb, host):
    near, far = rc_pair(fabric)
    hit(
        fabric,
        host,
        READ_MIDDLE if host == "h0" else WRITE_MIDDLE,
        "delay",
        delay="1ms",
        psn=9,
        count=None,
    )
    await copy(near, far, 40_000 * 256, verb)


@pytest.mark.parametrize(
    ("host", "opcode", "verb"),
    [
        ("h2", "write", "post_write"),
        ("h0", ACK, "post_write"),
        ("h2", READ, "post_read"),
        ("h0", READ_LAST, "post_read"),
    ],
)
async def test_a_lost_tail_costs_a_timeout_only_until_the_qp_has_met_a_loss(
    fabric, host, opcode, verb
):
    near, far = rc_pair(fabric)
    for _ in range(2):
        rule = hit(fabric, host, opcode, skip=2 * (opcode == "write"))
        await copy(near, far, 3 * MTU, verb)
        assert (rule.hits, near.qp.stats.timeouts) == (1, 1)


@pytest.mark.parametrize("action", ["drop", "delay"])
async def test_no_verb_passes_an_earlier_write(fabric, action):
    near, far = rc_pair(fabric)
    (word, target), (note, inbox), (seen, results) = far.memory(8), far.memory(2), near.memory(16)
    far.qp.post_recv(inbox)
    far.qp.post_recv()
    hit(fabric, "h2", WRITE_ONLY, action, delay="10us" if action == "delay" else None)
    near.qp.post_write(near.host.register(struct.pack("=Q", 40)), target.remote)
    near.qp.post_send(near.host.register(b"hi"))
    near.qp.post_fetch_add(results[:8], target.remote, 2)
    near.qp.post_read(results[8:], target.remote)
    near.qp.post_write(near.host.register(struct.pack("=Q", 7)), target.remote, imm=1, fence=True)
    await far.completions(1)
    assert (note, word) == (b"hi", struct.pack("=Q", 42))
    assert ((await far.completions(1))[0].imm, word) == (1, struct.pack("=Q", 7))
    assert await near.statuses(5) == ["SUCCESS"] * 5
    assert struct.unpack("=2Q", seen) == (40, 42)


async def test_the_later_of_two_reads_into_one_buffer_wins(fabric):
    near, far = rc_pair(fabric)
    (landed, target), (last, second) = near.memory(3 * MTU), far.memory(3 * MTU, 2)
    hit(fabric, "h0", READ_MIDDLE)
    near.qp.post_read(target, far.memory(3 * MTU, 1)[1].remote)
    near.qp.post_read(target, second.remote)
    assert (await near.statuses(2), landed) == (["SUCCESS"] * 2, last)


@pytest.mark.parametrize(("host", "opcode"), [("h2", FETCH_ADD), ("h0", ATOMIC_ACK)])
async def test_atomics_are_executed_once_and_in_order(fabric, host, opcode):
    near, far = rc_pair(fabric)
    (word, target), (old, results) = far.memory(8), near.memory(8 * 40)
    hit(fabric, host, opcode, skip=3, count=5)
    for index in range(40):
        near.qp.post_fetch_add(results[8 * index : 8 * index + 8], target.remote, 1)
    assert await near.statuses(40) == ["SUCCESS"] * 40
    assert (struct.unpack("=40Q", old), word[0]) == (tuple(range(40)), 40)
    assert near.qp.stats.retransmits == 5


async def test_an_early_send_that_finds_no_receive_at_its_turn_is_sent_again(fabric):
    near, far = rc_pair(fabric)
    room, inbox = far.memory(3)
    far.qp.post_recv(inbox[:1])
    hit(fabric, "h2", SEND_ONLY)
    for letter in b"a", b"b", b"c":
        near.qp.post_send(near.host.register(letter))
    await fabric.sleep("200us")
    assert (room, len(near.cq)) == (b"a\0\0", 1)
    far.qp.post_recv(inbox[1:2])
    far.qp.post_recv(inbox[2:])
    assert (await near.statuses(3), room) == (["SUCCESS"] * 3, b"abc")


async def test_an_early_request_with_a_bad_key_fails_only_at_its_turn(fabric):
    near, far = rc_pair(fabric)
    (data, source), (room, target), (untouched, after) = (
        near.memory(8, 1),
        far.memory(8),
        far.memory(8),
    )
    hit(fabric, "h2", WRITE_ONLY)
    for remote in target.remote, far.memory(8, remote_write=False)[1].remote, after.remote:
        near.qp.post_write(source, remote)
    assert await near.statuses(3) == ["SUCCESS", "REM_ACCESS_ERR", "WR_FLUSH_ERR"]
    assert (room, untouched) == (data, bytes(8))


async def test_a_dead_peer_spends_the_retries(fabric):
    near, far = rc_pair(fabric, timeout=6, retry_cnt=2)
    fabric.fault("blackhole", "h2")
    near.qp.post_write(near.memory(20 * MTU)[1], far.memory(20 * MTU)[1].remote)
    assert await near.statuses(1) == ["RETRY_EXC_ERR"]
    assert near.qp.stats.timeouts == 3


@pytest.mark.parametrize("settings", [ROCE, CREDIT], ids=["pfc", "credits"])
async def test_pauses_in_an_incast_are_not_taken_for_losses(settings):
    result = await run(incast("2MiB"), routing="adaptive", **settings)
    assert (result.ok, total(result, "retransmits")) == (True, 0)


def test_adaptive_routing_keeps_up_with_spraying_in_a_permutation():
    fabric = {"wire": "memory", "hosts": 32, "leaves": 4, "spines": 8, "planes": 1}
    scenario = {"fabric": fabric, "pattern": [{"kind": "permutation", "size": "1MiB"}]}
    sprayed, adaptive = mrc.run(scenario), mrc.run(scenario, transport="roce", routing="adaptive")
    slowest = [min(flow.goodput_gbps for flow in run.flows) for run in (sprayed, adaptive)]
    assert slowest[1] > 0.9 * slowest[0]
    assert total(adaptive, "retransmits") == 0 < total(adaptive, "out_of_order")


def test_after_an_outage_that_took_more_than_a_bitmap_covers_it_is_as_fast_as_go_back_n():
    fabric = {"wire": "memory", "transport": "roce", "planes": 1, "mtu": 256}
    scenario = {
        "fabric": fabric,
        "flow": [{"src": "h0", "dst": "h2", "size": 12_000 * 256}],
        "fault": [{"target": "h2", "kind": "blackhole", "until": "900us"}],
    }
    going_back, selective = (mrc.run(scenario, routing=each) for each in ("ecmp", "adaptive"))
    assert selective.totals.fault_dropped >= 12_000
    assert selective.flows[0].completion_us < 1.1 * going_back.flows[0].completion_us
