"""What the flow engine refuses, and what its results say of themselves."""

import contextlib

import pytest
from running import fault, flow, run

import mrc_stack as mrc
from mrc_stack._config import GivenSettings, complete
from mrc_stack._lab.launch import lab_settings
from mrc_stack._scenario.engines import long_run_note
from mrc_stack._scenario.result import Result

FLOW, DAY_PS = {"engine": "flow"}, 86_400 * 10**12
ADAPTIVE_ROCE = {"routing": "adaptive", "transport": "roce", "planes": 1}


@pytest.mark.parametrize(
    ("fabric", "faults", "words"),
    [
        ({"routing": "flowlet", "transport": "roce"}, [], "flowlet routing under roce"),
        ({"routing": "adaptive", "transport": "roce"}, [], "NICs of several ports"),
        (
            ADAPTIVE_ROCE,
            [fault("slow", "p0-spine0", link_rate="10Gbps")],
            "paths that the fault on .* makes uneven",
        ),
        (ADAPTIVE_ROCE, [fault("flap", "p0-spine0", period="100us")], "each outage may"),
        ({"cc.gamma": 0.5}, [], "a change to cc.gamma"),
        ({"transport": "roce", "roce.pfc": False}, [], "a change to roce.pfc"),
        ({"link_latency": "100us"}, [], "a round trip so long"),
        ({"switch.buffer": "8MiB"}, [], "the setting switch.buffer"),
        ({"nic.message_rate": 1e6}, [], "the setting nic.message_rate"),
        ({}, [fault("slow-host", "h2", link_rate="1G")], "a slow-host fault"),
        ({"drain_rate": "10Gbps"}, [], "the setting drain_rate"),
        ({"transport": "roce"}, [fault("flap", "h0", period="20ms")], "a flapping link leaves"),
        ({}, [fault("loss", "p0-spine0", rate="1%")], "random loss"),
        ({}, [fault("delay", "p0-spine0", extra="5us")], "a delay fault"),
        ({"routing": "adaptive"}, [fault("blackhole", "p0-spine0")], "under adaptive routing"),
        ({}, [fault("slow", "p0-leaf0:p0-spine0", link_rate="10Gbps")], "p0-leaf0:p0-spine0 makes"),
    ],
)
async def test_what_it_cannot_model_is_refused_by_name(fabric, faults, words):
    with pytest.raises(mrc.InputError, match=f"flow engine cannot model.*{words}.*--engine packet"):
        await run(fabric=FLOW | fabric, flow=[flow("64MiB")], fault=faults)


async def test_it_has_no_frames_to_capture_and_no_qps_to_post_to(tmp_path):
    with pytest.raises(mrc.InputError, match="none to capture"):
        await run(fabric=FLOW, flow=[flow("1MiB")], pcap=tmp_path / "run.pcapng")
    assert not list(tmp_path.iterdir())
    with pytest.raises(mrc.InputError, match="cannot model QPs, programs or a lab"):
        async with mrc.open_fabric(**FLOW):
            pass
    with pytest.raises(mrc.InputError, match="cannot model QPs, programs or a lab"):
        lab_settings(None, FLOW)


async def test_settings_that_are_written_out_at_their_defaults_are_no_obstacle():
    first = await run(fabric=FLOW, flow=[flow("8MiB")])
    again = await run(fabric=first.fabric, flow=[flow("8MiB")])
    assert again.digest == first.digest


async def test_the_tables_of_another_transport_are_no_obstacle():
    result = await run(fabric=FLOW | {"transport": "roce", "cc.gamma": 0.5}, flow=[flow("8MiB")])
    assert result.ok


async def test_a_result_names_its_engine_and_claims_no_verification():
    job = {"model": {"layers": 2, "hidden": 1024, "sequence": 1024}, "dp": 4, "compute": "1ms"}
    collective = {"op": "allreduce", "size": "8MiB"}
    made = await run(fabric=FLOW, flow=[flow("8MiB")], collective=[collective], job=[job])
    result = Result.model_validate_json(made.to_json())
    assert result.ok
    assert result.fabric["engine"] == "flow"
    assert {each.outcome for each in [*result.flows, *result.collectives, *result.jobs]} == {"ok"}
    assert '"verified":true' not in made.to_json()


@pytest.mark.parametrize(
    ("keys", "is_short"),
    [
        ({"size": "4KiB"}, True),
        ({"size": "8MiB"}, False),
        ({"size": "8MiB", "message": "64KiB"}, False),
    ],
)
async def test_a_run_of_short_transfers_says_so(keys, is_short):
    result = await run(fabric=FLOW, flow=[flow(**keys)])
    assert any("too short for the flow engine" in note for note in result.notes) == is_short


ONE_SPINE = FLOW | {"hosts": 6, "leaves": 3, "spines": 1, "planes": 1}


@pytest.mark.parametrize(
    "fabric", [{"transport": "credit"}, {"transport": "roce", "roce.dcqcn": False}]
)
async def test_a_victim_of_head_of_line_blocking_is_refused_but_an_incast_is_not(fabric):
    incast = [flow("32MiB", src, "h2") for src in ("h0", "h1", "h4", "h5")]
    assert (await run(fabric=ONE_SPINE | fabric, flow=incast)).ok
    flows = [*incast, flow("32MiB", "h1", "h3")]
    slow_port = [fault("slow", "h2:p0-leaf1", link_rate="10Gbps")]
    with pytest.raises(mrc.InputError, match="cannot model head-of-line blocking"):
        await run(fabric=ONE_SPINE | fabric, flow=flows, fault=slow_port)
    for transport in "mrc", "roce":  # whose congestion control keeps the queues short
        assert (await run(fabric=ONE_SPINE | {"transport": transport, "spines": 4}, flow=flows)).ok


@pytest.mark.parametrize(
    ("share", "is_close"), [(0.5, False), (0.97, True), (1.02, True), (2, False)]
)
async def test_a_flow_that_ends_as_its_one_path_dies_is_refused(share, is_close):
    fabric, flows = ONE_SPINE | {"transport": "roce"}, [flow("64MiB"), flow("512MiB", "h4", "h5")]
    end_us = (await run(fabric=fabric, flow=flows)).flows[0].completion_us
    outage = fault("down", "p0-spine0", at=f"{share * end_us:.0f}us", until="20ms")
    refusal = pytest.raises(mrc.InputError, match="at about the time at which its path dies")
    with refusal if is_close else contextlib.nullcontext():
        assert (await run(fabric=fabric, flow=flows, fault=[outage])).ok


async def test_a_flap_is_refused_under_mrc_only_if_it_leaves_no_path():
    tables = {"flow": [flow("1GiB")], "fault": [fault("flap", "h2:p0-leaf1", period="4ms")]}
    assert (await run(fabric=FLOW, **tables)).ok
    with pytest.raises(mrc.InputError, match="a flapping link leaves without a path"):
        await run(fabric=FLOW | {"planes": 1}, **tables)


async def test_a_ring_with_several_qps_is_refused_if_one_port_of_a_nic_is_slow():
    ring = {"op": "reducescatter", "size": "256MiB", "channels": 1}
    slow = [fault("slow", "h2:p0-leaf1", link_rate="25Gbps")]
    assert (await run(fabric=FLOW, collective=[ring | {"qps": 1}], fault=slow)).ok
    assert (await run(fabric=FLOW, collective=[ring | {"qps": 4}])).ok
    with pytest.raises(mrc.InputError, match="the fault on h2:p0-leaf1 makes uneven"):
        await run(fabric=FLOW, collective=[ring | {"qps": 4}], fault=slow)


def test_only_a_long_packet_run_suggests_the_flow_engine():
    packet, fast = (complete(GivenSettings().changed(each)) for each in ({"threads": 1}, FLOW))
    assert "about 4 hours. The flow engine" in long_run_note(packet, 3 * 10**12, DAY_PS)
    assert long_run_note(packet, 10**9, DAY_PS) is None
    assert long_run_note(packet, 3 * 10**12, 10**9) is None  # its timeout ends it first
    assert long_run_note(fast, 3 * 10**12, DAY_PS) is None
