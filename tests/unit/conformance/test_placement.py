"""The responder places writes, completes immediates, and keeps to its window (§6.3)."""

import pytest
from dialogue import FULL, MTU, PEER_QPN, Nic, bench
from scapy.layers.inet import UDP
from scapy.layers.inet6 import IPv6

from mrc_stack.layers import AETH, BTH, EETH, ERTH, SETH, Opcode, Syndrome

pytestmark = bench()


def three_packets(nic, first_psn=1, **last):
    """A message of two full packets and five bytes."""
    total, ending = 2 * MTU + 5, Opcode.WRITE_LAST_IMM if last else Opcode.WRITE_LAST
    first, middle, final = ((first_psn + k) % 2**24 for k in range(3))
    return [
        nic.write(first, FULL, opcode=Opcode.WRITE_FIRST, total=total),
        nic.write(middle, FULL[::-1], opcode=Opcode.WRITE_MIDDLE, total=total, at=MTU),
        nic.write(final, b"tail!", opcode=ending, total=total, at=2 * MTU, **last),
    ]


async def test_a_write_is_placed_and_acknowledged_and_the_host_hears_nothing(fabric):
    nic = Nic(fabric)
    nic.memory[:16] = b"." * 16
    nic.say(nic.write(1, b"hello", at=3))
    await nic.expect(AETH, syndrome=0x1F, psn=1, msn=1, dqp=PEER_QPN, p_key=0xFFFF)
    await nic.expect_nothing()
    assert nic.memory[:16] == b"...hello........"  # without its padding
    assert nic.cq.poll() == []


async def test_packets_are_placed_as_they_come_and_acknowledged_once_all_are_in(fabric):
    nic = Nic(fabric)
    first, middle, last = three_packets(nic)
    nic.say(last)
    nic.say(middle, plane=1)
    await nic.expect_nothing()
    assert nic.memory[: 2 * MTU + 5] == bytes(MTU) + FULL[::-1] + b"tail!"
    nic.say(first)
    await nic.expect(AETH, psn=3, msn=1)
    assert nic.memory[:MTU] == FULL


async def test_one_ack_covers_every_message_that_a_filled_hole_completes(fabric):
    nic = Nic(fabric)
    for psn in (3, 2, 1):
        nic.say(nic.write(psn))
    await nic.expect(AETH, psn=3, msn=3)
    await nic.expect_nothing()


async def test_psns_wrap(fabric):
    nic = Nic(fabric, rq_psn=0xFFFFFE)
    first, middle, last = three_packets(nic, 0xFFFFFE)
    nic.say(last)
    assert await nic.state_of_arrivals() == (0xFFFFFD, [0])
    nic.say(middle)
    nic.say(first)
    await nic.expect(AETH, psn=0, msn=1)


async def test_bounds_are_checked_with_the_packets_own_length(fabric):
    nic = Nic(fabric)
    end = len(nic.memory) - MTU
    nic.say(nic.write(1, FULL, opcode=Opcode.WRITE_LAST, total=200 * MTU, at=end))
    await nic.expect(AETH, syndrome=Syndrome.ACK)
    assert nic.memory[end:] == FULL


async def test_a_write_of_nothing_needs_no_key(fabric):
    nic = Nic(fabric)
    nic.say(nic.write(1, b"", key=0xBAD))
    await nic.expect(AETH, syndrome=Syndrome.ACK, psn=1)


async def test_an_immediate_uses_one_receive_and_reports_the_whole_length(fabric):
    nic = Nic(fabric)
    nic.qp.post_recv(wr_id=7, count=2)
    for packet in three_packets(nic, imm=0xFEEDFACE):
        nic.say(packet)
    await nic.expect(AETH, syndrome=Syndrome.ACK, psn=3)
    [done] = nic.cq.poll()
    assert done[:6] == (7, "SUCCESS", "RECV_RDMA_WITH_IMM", 2 * MTU + 5, 0xFEEDFACE, nic.qp.qpn)


async def test_immediates_wait_for_every_earlier_psn_and_complete_in_send_order(fabric):
    nic = Nic(fabric)
    nic.qp.post_recv(count=2)
    nic.say(nic.write(3, imm=30))
    nic.say(nic.write(2, imm=20))
    await nic.expect_nothing()
    assert nic.cq.poll() == []
    nic.say(nic.write(1))
    await nic.expect(AETH, psn=3, msn=3)
    assert [done.imm for done in nic.cq.poll()] == [20, 30]


async def test_a_receive_is_needed_at_completion_and_not_on_arrival(fabric):
    nic = Nic(fabric)
    nic.say(nic.write(2, imm=5))
    await nic.expect_nothing()
    nic.qp.post_recv()
    nic.say(nic.write(1))
    await nic.expect(AETH, syndrome=Syndrome.ACK, psn=2)


async def test_a_completed_immediate_frees_its_place_in_the_stash(fabric):
    nic = Nic(fabric, max_wimm_dest=2)
    nic.qp.post_recv(count=4)
    for first in (1, 4):
        nic.say(nic.write(first + 1, imm=1))
        nic.say(nic.write(first + 2, imm=2))
        nic.say(nic.write(first))
        assert [ack.psn for ack in await nic.listen(1, AETH)] == [first + 2]
    assert nic.statuses() == ["SUCCESS"] * 4


@pytest.mark.parametrize(("psn", "cack_psn"), [(1, 1), (2, 0)], ids=["behind", "in the bitmap"])
async def test_a_duplicate_is_answered_but_not_placed_or_counted_again(fabric, psn, cack_psn):
    nic = Nic(fabric)
    nic.qp.post_recv(count=2)
    nic.say(nic.write(psn, FULL, imm=1, a=1))
    [before] = await nic.listen(1, SETH)
    nic.say(nic.write(psn, FULL[::-1], imm=1))
    ack, sack = sorted(await nic.listen(), key=lambda reply: reply.opcode)
    assert (sack.cack_psn, sack.ack_psn_offset) == (cack_psn, psn - cack_psn)
    assert (sack.rcvd_bytes, sack.ooo_count) == (before.rcvd_bytes, before.ooo_count)
    assert (ack.syndrome, ack.psn, ack.msn) == (Syndrome.ACK, cack_psn, cack_psn)
    assert nic.memory[:MTU] == FULL
    assert len(nic.cq.poll()) == cack_psn


async def test_a_duplicate_too_old_for_the_offset_gets_only_the_ack(fabric):
    nic = Nic(fabric, rq_psn=40_001)
    nic.say(nic.write(40_000 - 32_768))
    await nic.expect(SETH, ack_psn_offset=-32_768)
    await nic.expect(AETH, psn=40_000)
    nic.say(nic.write(40_000 - 32_769))
    await nic.expect(AETH, psn=40_000)
    await nic.expect_nothing()


@pytest.mark.parametrize("mpr", [1, 3, 32])
async def test_the_window_is_128_psns_for_each_unit_of_mpr(fabric, mpr):
    nic = Nic(fabric, mpr_dest=mpr)
    nic.say(nic.write(128 * mpr + 1, a=1))
    await nic.expect_nothing()
    assert not any(nic.memory)
    nic.say(nic.write(128 * mpr, a=1))
    await nic.expect(SETH, cack_psn=0, ack_psn_offset=128 * mpr, ooo_count=1)


async def test_half_of_the_psn_space_is_ahead_and_half_behind(fabric):
    nic = Nic(fabric)
    nic.say(nic.write(1 + 2**23))
    await nic.expect_nothing()
    nic.say(nic.write(2 + 2**23))
    await nic.expect(AETH, psn=0, msn=0)


@pytest.mark.parametrize(
    ("bth", "envelope"),
    [
        ({"icrc": 1}, {}),
        ({"dqp": 0x777}, {}),
        ({"tver": 1}, {}),
        ({"p_key": 0x1234}, {}),
        ({}, {"port": 4971}),
        ({}, {"dst": "fd00::e001"}),
        ({}, {"src": "fd00::e000"}),
        ({}, {"segments": ["fcbb:bb00:e000::"], "segments_left": 1}),
    ],
    ids=str,
)
async def test_a_packet_that_is_damaged_or_not_for_this_qp_is_dropped(fabric, bth, envelope):
    nic = Nic(fabric)
    nic.say(nic.write(1, a=1, **bth), **envelope)
    await nic.expect_nothing()
    assert not any(nic.memory)
    assert (fabric.totals.bad_icrc, fabric.totals.discarded) == (("icrc" in bth), "icrc" not in bth)


@pytest.mark.parametrize("header", [ERTH, EETH])
async def test_an_endpoint_packets_identifier_is_never_taken_for_a_psn(fabric, header):
    nic = Nic(fabric)
    nic.say(BTH(psn=1, dqp=nic.qp.qpn) / header(op=1))
    await nic.expect_nothing()
    assert await nic.state_of_arrivals() == (0, [])


@pytest.mark.parametrize(
    "envelope",
    [
        {"path": None},
        {},
        {"segments": ["fcbb:bb00:1001:2000:1000:e000::"]},
        {"segments": [f"fcbb:bb00:{usid}::" for usid in ("e000", "1000", "2000", "1001")]},
    ],
    ids=["plain", "SRv6", "one segment", "four segments"],
)
async def test_every_envelope_is_accepted_and_counts_alike(fabric, envelope):
    nic = Nic(fabric)
    nic.say(nic.write(1, bytes(172), a=1), **envelope)  # a nominal size of 256
    await nic.expect(SETH, cack_psn=1, rcvd_bytes=1)


async def test_reserved_bits_and_the_udp_checksum_are_ignored(fabric):
    nic = Nic(fabric)
    frame = nic.frame(nic.write(1, m=1, se=1, variant=0xFF, reserved1=1, reserved2=15))
    frame[UDP].chksum = 0x1234
    frame[IPv6].hlim = 1
    nic.say(frame)
    await nic.expect(AETH, syndrome=Syndrome.ACK, psn=1)
