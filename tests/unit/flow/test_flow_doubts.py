"""A run is refused if too much of its time is in doubt, and answered if little of it is."""

import pytest
from running import LARGE, fault, flow, run

import mrc_stack as mrc
from mrc_stack._cli.summary import print_result

FLOW = {"engine": "flow"}
TWO_TO_ONE = FLOW | LARGE | {"spines": 2}
SLOWED_TREE = {
    "collective": [{"op": "allreduce", "algorithm": "tree", "size": "128MiB"}],
    "fault": [fault("slow", "h3", link_rate="10Gbps", at="1500us")],
}


def permutation(size, **keys):
    return {"pattern": [{"kind": "permutation", "size": size} | keys]}


def ring(compute):
    """Every hop of its gradients' ring crosses the spines, and takes about 2 ms in all."""
    hosts = [f"h{4 * (rank % 4) + rank // 4}" for rank in range(16)]
    model = {"layers": 2, "hidden": 1024, "sequence": 64}
    return {"model": model, "hosts": hosts, "dp": 16, "compute": compute, "overlap": False}


@pytest.mark.parametrize(
    ("fabric", "tables", "words"),
    [
        (TWO_TO_ONE, permutation("2MiB"), "congested transfers so short"),
        (TWO_TO_ONE | {"transport": "roce"}, permutation("1MiB"), "congested transfers so short"),
        (TWO_TO_ONE | {"path_policy": "reps"}, permutation("1GiB"), "the path policy reps"),
        (TWO_TO_ONE | {"planes": 1}, permutation("64MiB", qps=4), "NSCC may starve"),
        (
            FLOW | {"topology": "zcube", "hosts": 64},
            permutation("1GiB", qps=2),
            "shape of the fabric",
        ),
        (TWO_TO_ONE | {"transport": "credit"}, permutation("1GiB"), "head-of-line blocking"),
        (TWO_TO_ONE | {"routing": "flowlet"}, permutation("1GiB"), "flowlets that may collide"),
        (FLOW | LARGE, SLOWED_TREE, "slows in the middle of a collective"),
        (FLOW, {"flow": [flow("8MiB")], "fault": [fault("down", "p0-spine0")]}, "to recover"),
    ],
)
async def test_each_cause_of_doubt_is_named(fabric, tables, words):
    with pytest.raises(mrc.InputError, match=f"cannot model.*{words}.*--engine packet., or "):
        await run(fabric=fabric, **tables)


async def test_what_unfairness_costs_falls_with_the_length_of_the_transfers():
    async def excess(size):
        free, full = [await run(fabric=f, **permutation(size)) for f in (FLOW | LARGE, TWO_TO_ONE)]
        return full.fabric_time_us / free.fabric_time_us / 2 - 1

    assert 0.015 < await excess("256MiB") < 0.04
    assert 0 < await excess("2GiB") < 0.015


async def test_doubt_adds_up_along_a_job_and_counts_by_its_share_of_the_step():
    fabric = TWO_TO_ONE | {"path_policy": "reps"}
    assert (await run(fabric=fabric, job=[ring("40ms") | {"steps": 20}])).ok
    with pytest.raises(mrc.InputError, match="the path policy reps"):
        await run(fabric=fabric, job=[ring("10us") | {"steps": 20}])


@pytest.mark.parametrize(
    ("changes", "faults", "words"),
    [
        ({"routing": "flowlet"}, [], "flowlets"),
        (
            {"transport": "roce", "routing": "adaptive", "planes": 1},
            [fault("flap", "p0-leaf0:p0-spine0", period="1ms", until="10ms")],
            "each outage may",
        ),
    ],
)
async def test_a_job_that_mostly_computes_is_answered_under_flowlets_or_flaps(
    changes, faults, words
):
    tables = {"fabric": TWO_TO_ONE | changes, "fault": faults}
    assert (await run(job=[ring("300ms")], **tables)).ok
    with pytest.raises(mrc.InputError, match=words):
        await run(job=[ring("10us")], **tables)


@pytest.mark.parametrize(
    "changes",
    [{"routing": "adaptive"}, {"spines": 1, "leaves": 8}],
)
async def test_a_path_policy_without_a_choice_of_paths_changes_nothing(changes):
    own, usual = [
        await run(fabric=TWO_TO_ONE | changes | each, **permutation("1GiB"))
        for each in ({"path_policy": "reps"}, {"path_policy": "spray"})
    ]
    assert own.fabric_time_us == usual.fabric_time_us


async def test_a_doubtful_transfer_counts_only_if_it_might_end_last():
    incast = [flow("1MiB", f"h{number}", "h0") for number in range(1, 8)]
    fabric = FLOW | LARGE
    assert (await run(fabric=fabric, flow=[*incast, flow("64MiB", "h8", "h9")])).ok
    alone = await run(fabric=fabric, flow=[flow("8MiB", "h8", "h9")])
    assert alone.fabric_time_us > 7 * 8.39 / 0.8 * 1.2  # it ends after the incast
    with pytest.raises(mrc.InputError, match="so short"):
        await run(fabric=fabric, flow=[*incast, flow("8MiB", "h8", "h9")])


async def test_a_job_under_roce_is_answered_if_its_flapping_link_soon_leaves_the_routes():
    fabric = FLOW | LARGE | {"transport": "roce", "planes": 1, "roce.reconverge": "10ms"}
    tables = {
        "job": [ring("10us") | {"steps": 40}],
        "fault": [fault("flap", "p0-spine0", period="3ms")],
    }
    assert (await run(fabric=fabric, **tables)).jobs[0].timeouts > 0
    with pytest.raises(mrc.InputError, match="a flapping link leaves without a path"):
        await run(fabric=fabric | {"roce.reconverge": "1s"}, **tables)


async def test_only_flows_that_competed_are_marked_as_rough(capsys):
    flows = [flow("256MiB", "h0", "h4"), flow("256MiB", "h1", "h4"), flow("256MiB", "h8", "h12")]
    result = await run(fabric=FLOW | LARGE, flow=flows)
    assert [each.rough for each in result.flows] == [True, True, False]
    print_result(result)
    lines = capsys.readouterr().out.splitlines()
    assert [line.count("~") for line in lines if line.endswith(" ok")] == [2, 2, 0]
    assert any("have rough times" in note for note in result.notes)
    assert (await run(fabric=FLOW | LARGE, flow=flows[1:])).notes == []


async def test_the_percentiles_of_poisson_arrivals_are_called_rough():
    arrivals = {"kind": "poisson", "sizes": "64MiB", "load": "5%", "duration": "20ms"}
    assert "percentiles" in (await run(fabric=FLOW, pattern=[arrivals])).notes[-1]


@pytest.mark.parametrize("transport", ["mrc", "roce"])
async def test_a_groups_activations_load_the_same_ports_under_both_engines(transport):
    """The flow engine sends them as one transfer, whichever rank leads the group."""
    job = {"model": {"layers": 2, "hidden": 1024, "sequence": 1024}, "tp": 4, "pp": 2, "server": 4}
    job |= {"hosts": "h0-h7", "qps": 2, "compute": "3ms", "slow_gpus": {"h2": 2, "h5": 2}}
    fabric = LARGE | {"transport": transport, "planes": 1, "wire": "memory"}
    exact, fast = [await run(fabric=fabric | each, job=[job]) for each in ({}, FLOW)]
    assert fast.jobs[0].step_us == pytest.approx(exact.jobs[0].step_us, rel=0.01)
    assert fast.jobs[0].connections == exact.jobs[0].connections
    sent = [{(k.src, k.dst): k.bytes for k in r.links if k.src[0] == "h"} for r in (exact, fast)]
    assert sent[1] == pytest.approx(sent[0], rel=0.03)


async def test_flaps_that_leave_two_leaves_only_a_detour_are_refused():
    flaps = [
        fault("flap", "p0-leaf0:p0-spine0", period="299us"),
        fault("flap", "p0-leaf1:p0-spine1", period="141us"),
    ]
    with pytest.raises(mrc.InputError, match="a flapping link leaves without a path"):
        await run(fabric=TWO_TO_ONE | {"planes": 1}, flow=[flow("64MiB", "h0", "h4")], fault=flaps)


async def test_a_flow_with_several_qps_is_refused_at_a_slow_port():
    slow = [fault("slow", "h2:p0-leaf1", link_rate="50Gbps")]
    fabric = FLOW | {"planes": 2}
    assert (await run(fabric=fabric, flow=[flow("64MiB")], fault=slow)).ok
    with pytest.raises(mrc.InputError, match="h2:p0-leaf1 makes uneven"):
        await run(fabric=fabric, flow=[flow("64MiB", qps=2)], fault=slow)
