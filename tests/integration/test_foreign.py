"""The scapy examples, on an external host, against our NIC."""

import hashlib
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import trio

import mrc_stack as mrc

EXAMPLES = Path(__file__).parents[2] / "examples"
PATIENCE_S = 120  # of wall time; reached only if something hangs
NEAR_THE_WRAP = 2**24 - 20
OFFER = {"address": 0x10000, "rkey": 9, "length": 250_000}


async def start(fabric, example, ours):
    argv = [sys.executable, EXAMPLES / example]
    program = await fabric.exec("h0", argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    await program.stdin.send_all(json.dumps(ours).encode() + b"\n")
    return program


def planes_with_data(fabric, src):
    """Replies are small, so only writes bring a link to a whole packet's worth of bytes."""
    links = [fabric.link(f"{src}:p{plane}-*").toward("p*") for plane in range(8)]
    return sum(link.stats.bytes > 4096 for link in links)


@pytest.mark.parametrize("routing", ["usid+srh", "ecmp"])
async def test_the_scapy_requester_completes_a_write_despite_a_drop(routing):
    async with mrc.open_fabric(external="h0", routing=routing) as fabric:
        peer = {"host": "h0", "qpn": 17, "sq_psn": NEAR_THE_WRAP}
        end, ours = await mrc.connect_external(fabric, "h2", peer)
        room = bytearray(250_000)
        remote = fabric["h2"].register(room).remote
        ours["buffer"] = {"address": remote.address, "rkey": remote.rkey}
        drop = fabric.link("h2").on_match(psn=5, rtx=False, action="drop")
        program = await start(fabric, "scapy_requester.py", ours)
        with trio.fail_after(PATIENCE_S):
            told = json.loads(await program.stdout.receive_some())
            received = await end.recv()
        assert (received.imm, received.byte_len) == (7, len(room))
        assert told["sha256"] == hashlib.sha256(room).hexdigest()
        assert drop.hits == 1 <= told["retransmits"]
        assert planes_with_data(fabric, "h0") >= 4


@pytest.mark.parametrize("routing", ["usid+srh", "srh"])
async def test_the_scapy_responder_takes_a_write_despite_a_drop(routing):
    settings = {"external": "h0", "routing": routing, "qp": {"first_psn": NEAR_THE_WRAP}}
    async with mrc.open_fabric(**settings) as fabric:
        peer = {"host": "h0", "qpn": 17, "buffer": OFFER}
        end, ours = await mrc.connect_external(fabric, "h2", peer)
        data = random.Random(1).randbytes(OFFER["length"])
        drop = fabric.link("h2").on_match(psn=5, rtx=False, action="drop")
        program = await start(fabric, "scapy_responder.py", ours)
        with trio.fail_after(PATIENCE_S):
            assert await program.stdout.receive_some() == b'{"event": "listening"}\n'
            await end.write(fabric["h2"].register(data), mrc.Remote(**OFFER), imm=1)
            told = json.loads(await program.stdout.receive_some())
        assert told["sha256"] == hashlib.sha256(data).hexdigest()
        assert drop.hits == 1 <= end.stats.retransmits
        assert planes_with_data(fabric, "h2") == 8
