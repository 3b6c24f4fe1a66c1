"""Small captures built with the layers: one story, written in the forms that taps give."""

import struct
from ipaddress import IPv6Address

from scapy.layers.inet import UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from mrc_stack.layers import (
    AETH,
    BTH,
    METH,
    NETH,
    RETH,
    SETH,
    CCState,
    Opcode,
    bind_port,
    envelope,
    trim,
)

HOSTS = {"h0": "fd00::e000", "h2": "fd00::e002"}
REQUESTOR, RESPONDER = 0x111, 0x222


def ev(plane, spine=0):
    return 0xC0000000 | plane << 24 | spine << 16


def write(psn, entropy, *, rtx=0, **options):
    lower = envelope(*HOSTS.values(), ev=entropy, **options)
    bth = BTH(opcode=Opcode.WRITE_MIDDLE, dqp=RESPONDER, psn=psn, rtx=rtx)
    return lower / bth / METH() / RETH(dmalen=1 << 20) / bytes(256)


def reply(header, entropy, *, psn, **options):
    lower = envelope(*reversed(HOSTS.values()), ev=entropy, dscp=46, ecn=0, **options)
    return lower / BTH(dqp=REQUESTOR, psn=psn) / header


def story(*, srv6=True, trimmed_dscp=12, port=4791):
    """(nanoseconds, link, frame) of PSNs 10 to 13: 11 is trimmed, 12 lost, and 13 marked."""
    options = {"port": port, "path": "fcbb:bb00:1000:2000:1001:e002::" if srv6 else None}
    ids = {"spdcid": REQUESTOR, "dpdcid": RESPONDER}
    records = []
    bind_port(port)

    def travel(start_us, packet, *, hops=4, trim_at=None, mark_at=None):
        plane = packet[UDP].sport >> 8 & 15
        nodes = ["h0", f"p{plane}-leaf0", f"p{plane}-spine0", f"p{plane}-leaf1", "h2"]
        if packet[BTH].dqp == REQUESTOR:
            nodes.reverse()
        packet = Ether(bytes(packet))
        for hop in range(hops):
            if hop == trim_at:
                packet = trim(packet, 128, dscp=trimmed_dscp)
            if hop == mark_at:
                packet[IPv6].tc |= 3
            packet[IPv6].hlim = 64 - hop
            records.append((start_us * 1000 + hop * 100, ">".join(nodes[hop:][:2]), bytes(packet)))

    travel(0, write(10, ev(0), **options))
    travel(1, write(11, ev(1), **options), trim_at=2)
    travel(2, write(12, ev(2), **options), hops=2)
    travel(3, write(13, ev(3), **options), mark_at=1)
    nack = reply(NETH(entropy=ev(1), nack_psn=11, **ids), ev(1), psn=11, **options)
    nack[UDP].len = 300
    travel(4, nack)
    sack = SETH(m=1, ack_psn_offset=3, entropy=ev(3), cack_psn=10, sack_bitmap=0b1001, **ids)
    travel(5, reply(sack / CCState(ooo_count=1), ev(3), psn=10, **options))
    travel(6, write(11, ev(0), rtx=1, **options))
    travel(7, write(12, ev(3), rtx=1, **options))
    travel(8, reply(AETH(msn=1), ev(0), psn=13, **options))
    return records


def unnamed(frames):
    """Records for frames that are a microsecond apart on one unnamed link."""
    return [(index * 1000, "", bytes(frame)) for index, frame in enumerate(frames)]


def tagged(records):
    """The records with two VLAN tags."""
    tags = bytes.fromhex("88a8 0005 8100 0007")
    return [(time, link, frame[:12] + tags + frame[12:]) for time, link, frame in records]


def pcap(path, records, *, snaplen=65535, order="<", nanoseconds=True, linktype=1):
    magic, tick = (0xA1B23C4D, 1) if nanoseconds else (0xA1B2C3D4, 1000)
    content = [struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, snaplen, linktype)]
    for time, _, frame in records:
        kept, (seconds, rest) = frame[:snaplen], divmod(time, 10**9)
        content += struct.pack(order + "4I", seconds, rest // tick, len(kept), len(frame)), kept
    path.write_bytes(b"".join(content))
    return path


def pcapng(path, records, *, snaplen=65535, order="<"):
    def padded(data):
        return data + bytes(-len(data) % 4)

    def block(kind, body):
        size = struct.pack(order + "I", len(padded(body)) + 12)
        return struct.pack(order + "I", kind) + size + padded(body) + size

    def option(code, value):
        return struct.pack(order + "HH", code, len(value)) + padded(value)

    links = list(dict.fromkeys(link for _, link, _ in records))
    content = [block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1))]
    for link in links:
        options = option(2, link.encode()) + option(9, b"\x09") + option(0, b"")
        content.append(block(1, struct.pack(order + "HHI", 1, 0, snaplen) + options))
    names = [option(2, IPv6Address(ip).packed + f"{name}\0".encode()) for name, ip in HOSTS.items()]
    content.append(block(4, b"".join(names) + option(0, b"")))
    for time, link, frame in records:
        kept = frame[:snaplen]
        header = (links.index(link), *divmod(time, 1 << 32), len(kept), len(frame))
        content.append(block(6, struct.pack(order + "5I", *header) + kept))
    path.write_bytes(b"".join(content))
    return path
