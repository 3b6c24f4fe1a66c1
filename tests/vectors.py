"""The example frames of wire.json, and a scapy packet's fields under the names used there."""

import json
from pathlib import Path

from scapy.layers.inet import UDP
from scapy.layers.inet6 import IPv6, IPv6ExtHdrSegmentRouting
from scapy.packet import Raw

from mrc_stack import layers

VECTORS = json.loads(Path(__file__).with_name("wire.json").read_text())
FRAMES = {vector["name"]: bytes.fromhex(vector["hex"]) for vector in VECTORS}
HEADERS = {
    "bth": layers.BTH,
    "meth": layers.METH,
    "tseth": layers.TSETH,
    "reth": layers.RETH,
    "immdt": layers.ImmDt,
    "aeth": layers.AETH,
    "seth": layers.SETH,
    "cc_state": layers.CCState,
    "neth": layers.NETH,
    "peth": layers.PETH,
    "erth": layers.ERTH,
    "eeth": layers.EETH,
}
WIDE = ("reth.va", "seth.sack_bitmap")
NOT_LISTED = ("reserved", "variant", "pad_bytes", "icrc", "truncated")


def scapy_fields(packet):
    """Every field of a dissected frame, named and written as in wire.json."""
    udp, bth = packet[UDP], packet[layers.BTH]
    found = {"eth": {"dst": packet.dst, "src": packet.src, "type": packet.type}}
    for layer in packet.iterpayloads():
        if isinstance(layer, IPv6):
            found["ip" if layer is udp.underlayer else "outer"] = {
                "version": layer.version,
                "dscp": layer.tc >> 2,
                "ecn": layer.tc & 3,
                "flow_label": layer.fl,
                "payload_length": layer.plen,
                "next_header": layer.nh,
                "hop_limit": layer.hlim,
                "src": layer.src,
                "dst": layer.dst,
            }
        elif isinstance(layer, IPv6ExtHdrSegmentRouting):
            found["srh"] = {
                "next_header": layer.nh,
                "hdr_ext_len": layer.len,
                "routing_type": layer.type,
                "segments_left": layer.segleft,
                "last_entry": layer.lastentry,
                "flags": layer.self_build()[5],
                "tag": layer.tag,
            } | {f"segment{i}": address for i, address in enumerate(layer.addresses)}
    found["udp"] = {
        "sport": udp.sport,
        "dport": udp.dport,
        "length": udp.len,
        "checksum": udp.chksum,
    }
    for name, header in HEADERS.items():
        if header in packet:
            fields = packet[header].fields.items()
            found[name] = {key: value for key, value in fields if not key.startswith(NOT_LISTED)}
    if not bth.truncated:
        found["icrc"] = {"value": bth.icrc}
        if layers.RETH in packet:
            found["payload"] = {"data": packet[Raw].load.hex() if Raw in packet else ""}
    flat = {f"{name}.{key}": value for name in found for key, value in found[name].items()}
    return {name: f"{value:#018x}" if name in WIDE else value for name, value in flat.items()}
