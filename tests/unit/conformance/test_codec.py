"""The C codec against the example frames, both ways."""

import ipaddress

import pytest
from vectors import FRAMES, VECTORS

from mrc_stack._native import ffi, lib

WHOLE = [vector for vector in VECTORS if "icrc.value" in vector["fields"]]
# The structure has no room for these: the codec checks them, or always writes the same.
IMPLIED = {"eth.type", "ip.version", "outer.version", "udp.checksum", "bth.m", "bth.tver"}
IMPLIED |= {"srh.next_header", "srh.hdr_ext_len", "srh.routing_type", "srh.flags", "srh.tag"}
IMPLIED |= {"seth.cc_fl", "neth.cc_fl", "neth.cc_type", "icrc.value"}
COMPUTED = ("payload_length", "next_header", "pad")
SHARED = dict.fromkeys(["tx_timestamp", "tsr", "ftype"], "stamp")
SHARED |= dict.fromkeys(["spdcid", "dpdcid"], "ids")


def name_of(vector):
    return vector["name"]


def members(vector):
    """A vector's fields by their place in `struct mrc_packet`, as numbers and bytes."""
    found = {}
    for name, value in vector["fields"].items():
        header, field = name.split(".")
        if name in IMPLIED:
            continue
        if header in {"eth", "payload"}:
            value = bytes.fromhex(value.replace(":", ""))
        elif isinstance(value, str):
            value = ipaddress.IPv6Address(value).packed if ":" in value else int(value, 16)
        found[SHARED.get(field, header), field] = value
    return found


def parse(frame, *, trimmed=False):
    packet = ffi.new("struct mrc_packet *")
    return lib.mrc_packet_parse(packet, frame, len(frame), trimmed), packet


def read(packet, header, field):
    if header == "payload":
        return bytes(ffi.buffer(packet.payload, packet.payload_length))
    if field == "segment0":
        return bytes(ffi.buffer(packet.srh.segments, 16))
    value = getattr(getattr(packet, header), field)
    return value if isinstance(value, int) else bytes(value)


@pytest.mark.parametrize("vector", VECTORS, ids=name_of)
def test_a_frame_parses_to_its_fields(vector):
    outcome, packet = parse(FRAMES[vector["name"]], trimmed=vector not in WHOLE)
    assert outcome == lib.MRC_PARSE_OK
    assert {place: read(packet, *place) for place in members(vector)} == members(vector)
    assert packet.has_outer == ("outer.dst" in vector["fields"])
    assert packet.has_srh == ("srh.segment0" in vector["fields"])


@pytest.mark.parametrize("vector", WHOLE, ids=name_of)
def test_fields_build_their_frame(vector):
    fields = members(vector)
    payload = ffi.from_buffer("uint8_t[]", fields.pop(("payload", "data"), b""))
    segment = ffi.from_buffer("uint8_t[]", fields.pop(("srh", "segment0"), b""))
    if ("neth", "nack_psn") not in fields:  # only a trim NACK's UDP length is not its own
        del fields["udp", "length"]
    packet = ffi.new("struct mrc_packet *")
    for (header, field), value in fields.items():
        if field not in COMPUTED:
            setattr(getattr(packet, header), field, value)
    packet.has_outer, packet.has_srh = ("outer", "dst") in fields, len(segment) > 0
    packet.srh.segments, packet.payload, packet.payload_length = segment, payload, len(payload)
    frame = ffi.new("uint8_t[]", b"\xaa" * lib.MRC_MAX_FRAME)
    assert bytes(ffi.buffer(frame, lib.mrc_packet_build(packet, frame))).hex() == vector["hex"]


@pytest.mark.parametrize("vector", WHOLE, ids=name_of)
def test_the_icrc_covers_every_bit_but_those_that_may_change_in_flight(vector):
    frame = FRAMES[vector["name"]]
    ip = len(frame) - vector["fields"]["ip.payload_length"] - 40
    # DSCP, ECN and flow label; hop limit; UDP checksum; the BTH's variant byte.
    masked = {0: 0x0F} | dict.fromkeys([1, 2, 3, 7, 46, 47, 52], 0xFF)
    for at in range(ip, len(frame)):
        for bit in (1 << shift for shift in range(8)):
            flipped = frame[:at] + bytes([frame[at] ^ bit]) + frame[at + 1 :]
            accepted = parse(flipped)[0] == lib.MRC_PARSE_OK
            assert accepted == bool(masked.get(at - ip, 0) & bit), (at - ip, bit)


@pytest.mark.parametrize("vector", WHOLE, ids=name_of)
def test_a_packet_ends_where_its_ip_length_says(vector):
    frame = FRAMES[vector["name"]]
    assert parse(frame + bytes(6))[0] == lib.MRC_PARSE_OK
    assert all(parse(frame[:length])[0] != lib.MRC_PARSE_OK for length in range(len(frame)))
