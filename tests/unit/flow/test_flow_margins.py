"""Kinds of run that the flow engine sometimes times wrongly, with no known effect to blame."""

import pytest
from running import fault, flow, refused, run

FLOW = {"engine": "flow"}
ONE_PLANE = FLOW | {"planes": 1, "hosts": 32, "leaves": 8, "spines": 4}


async def test_long_flows_that_share_a_port_and_end_together_are_answered():
    incast = [flow("256MiB", f"h{src}", "h0") for src in (4, 8, 12)]
    assert (await run(fabric=ONE_PLANE, flow=incast)).ok


async def test_the_mean_of_poisson_arrivals_is_spared_the_doubt_of_unequal_shares():
    arrivals = {"kind": "poisson", "sizes": "64MiB", "load": "40%", "duration": "100ms"}
    assert (await run(fabric=ONE_PLANE | {"spines": 8}, pattern=[arrivals])).ok


async def test_a_collective_whose_steps_compete_with_each_other():
    fabric = FLOW | {"hosts": 8, "leaves": 2, "spines": 1, "planes": 4}
    gather = {"op": "allgather", "algorithm": "halving-doubling", "size": "512MiB", "qps": 4}
    with refused("unequal shares"):
        await run(fabric=fabric, collective=[gather])


async def test_a_ring_at_four_to_one_is_answered_on_one_qp_and_refused_on_several():
    hosts = [f"h{4 * (rank % 8) + rank // 8}" for rank in range(32)]
    ring = {"op": "allreduce", "size": "1GiB", "hosts": hosts}
    assert (await run(fabric=ONE_PLANE | {"spines": 1}, collective=[ring])).ok
    with refused("ranks get far ahead"):
        await run(fabric=ONE_PLANE | {"spines": 1}, collective=[ring | {"qps": 4}])


@pytest.mark.parametrize("changes", [{"transport": "credit"}, {"mtu": 1024}])
async def test_a_tree_is_refused_unless_compute_is_most_of_the_step(changes):
    tree = {"op": "allreduce", "algorithm": "tree", "size": "128MiB", "hosts": "h0-h7"}
    fabric = ONE_PLANE | {"leaves": 1} | changes
    with refused("as in a tree"):
        await run(fabric=fabric, collective=[tree])
    assert (await run(fabric=fabric, collective=[tree | {"compute": "100ms"}])).ok


async def test_an_incast_on_zcube_whose_senders_lose_paths():
    incast = [flow("64MiB", f"h{src}", "h9") for src in range(9)]
    fabric = FLOW | {"topology": "zcube", "hosts": 16}
    assert (await run(fabric=fabric, flow=incast)).ok
    dead = [fault("down", "p0-leaf1:p1-leaf2"), fault("down", "p0-leaf2:p1-leaf0")]
    with refused("a fault has slowed or thinned out"):
        await run(fabric=fabric, flow=incast, fault=dead)


async def test_another_path_policy_is_refused_even_on_idle_links():
    with refused("the path policy random"):
        await run(fabric=ONE_PLANE | {"path_policy": "random"}, flow=[flow("1GiB", "h0", "h4")])


async def test_dcqcn_never_ends_the_pauses_of_a_wide_incast():
    fabric = ONE_PLANE | {"transport": "roce", "spines": 1, "hosts": 8, "leaves": 2}

    def flows(qps):
        incast = [flow("1GiB", f"h{src}", "h0", qps=qps) for src in (1, 2, 3, 4)]
        return [*incast, flow("4GiB", "h5", "h1")]

    assert (await run(fabric=fabric, flow=flows(1))).ok
    with refused("head-of-line blocking"):
        await run(fabric=fabric, flow=flows(8))


async def test_a_link_that_dies_under_adaptive_roce_may_cost_a_short_run_a_timeout():
    fabric = ONE_PLANE | {"transport": "roce", "routing": "adaptive"}
    dies = [fault("down", "p0-leaf1:p0-spine0", at="25us")]
    with refused("may or may not cost a timeout"):
        await run(fabric=fabric, flow=[flow("8MiB", "h0", "h4")], fault=dies)
    assert (await run(fabric=fabric, flow=[flow("1GiB", "h0", "h4")], fault=dies)).ok


async def test_a_small_ring_is_answered_on_one_qp_and_refused_on_several():
    ring = {"op": "allreduce", "size": "4MiB"}
    assert (await run(fabric=ONE_PLANE, collective=[ring])).ok
    with refused("the latency of its hops"):
        await run(fabric=ONE_PLANE, collective=[ring | {"qps": 4}])


async def test_a_long_permutation_is_answered_at_two_to_one_and_refused_at_four_to_one():
    pattern = [{"kind": "permutation", "size": "4GiB"}]
    assert (await run(fabric=ONE_PLANE | {"spines": 2}, pattern=pattern)).ok
    with refused("unequal shares"):
        await run(fabric=ONE_PLANE | {"spines": 1}, pattern=pattern)


async def test_early_ranks_of_a_small_ring_may_hold_up_the_pipeline_of_a_late_one():
    model = {"layers": 8, "hidden": 1024, "sequence": 8192}
    job = {"model": model, "pp": 8, "dp": 3, "zero": 1, "micro_batches": 2, "server": 8}
    job |= {"hosts": "h0-h23", "compute": "280us", "overlap": False, "placement": "random"}
    fabric = ONE_PLANE | {"hosts": 48, "leaves": 2, "spines": 24, "link_rate": "400Gbps"}
    with refused("ranks get far ahead"):
        await run(fabric=fabric | {"seed": 32683}, job=[job])
