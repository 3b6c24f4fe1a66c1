"""Training jobs: their bytes and times against closed forms. All times are fabric time."""

import pytest
from running import fault, flow, run

import mrc_stack as mrc

FABRIC = {"wire": "memory", "hosts": 8, "leaves": 8}
BYTES_PER_US, HOP_US = 765e3 / 8, 7  # payload at line rate; from a post to the peer's completion
ACTIVATION = 8 << 20
MODEL = {"layers": 4, "hidden": 4096, "sequence": 1024}
NO_BYTES = {"tp": 0, "pp": 0, "dp": 0, "ep": 0, "cp": 0}


def send_us(size):
    return size / BYTES_PER_US + HOP_US


async def job_of(model=(), fabric=(), **keys):
    job = {"model": MODEL | dict(model), "compute": "300us"} | keys
    result = await run(job=[job], fabric=FABRIC | dict(fabric))
    assert result.ok, result.failures
    return result.jobs[0]


async def test_tensor_parallelism_is_four_allreduces_for_each_layer_and_micro_batch():
    job = await job_of({"layers": 1}, tp=4, micro_batches=2)
    assert dict(job.bytes) == NO_BYTES | {"tp": 4 * 2 * 2 * 3 * ACTIVATION}
    exposed_us = 4 * 2 * send_us(2 * 3 / 4 * ACTIVATION)
    assert job.step_us == pytest.approx(2 * 300 + exposed_us, rel=0.1)
    assert job.exposed_us.tp == pytest.approx(exposed_us, rel=0.1)
    assert job.gpu_idle_percent == pytest.approx(100 * (1 - 600 / job.step_us), abs=0.01)


async def test_a_pipeline_fills_and_drains():
    job = await job_of(pp=4, micro_batches=8, steps=2, compute="3ms")
    assert dict(job.bytes) == NO_BYTES | {"pp": 2 * 8 * 2 * 3 * ACTIVATION}
    assert job.step_us == pytest.approx((8 + 3) * 3000 + 2 * 3 * send_us(ACTIVATION), rel=0.1)
    assert job.bubble_us == pytest.approx(3 * 3000, rel=0.01)
    assert [rank.stage for rank in job.timeline.ranks] == [0, 1, 2, 3]


@pytest.mark.parametrize("algorithm", ["ring", "halving-doubling", "direct"])
async def test_data_parallelism_is_one_allreduce_of_the_parameters(algorithm):
    job = await job_of({"parameters": "8M"}, dp=8, overlap=False, algorithm=algorithm)
    assert dict(job.bytes) == NO_BYTES | {"dp": 2 * 7 * 32_000_000}
    assert job.step_us == pytest.approx(300 + send_us(2 * 7 / 8 * 32e6), rel=0.1)


async def test_overlap_hides_all_but_the_last_bucket():
    plain, hidden = [
        await job_of({"parameters": "8M"}, dp=4, compute="3ms", overlap=each)
        for each in (False, True)
    ]
    assert hidden.bytes == plain.bytes
    assert hidden.exposed_us.dp == pytest.approx(plain.exposed_us.dp / 4, rel=0.15)


async def test_expert_parallelism_is_four_all_to_alls_for_each_layer():
    job = await job_of({"layers": 1, "parameters": 4, "experts": 8, "top_k": 2}, dp=4, ep=4)
    assert job.bytes.ep == 4 * 3 * 2 * ACTIVATION
    all_to_alls_us, gradients_us = 4 * send_us(3 / 4 * 2 * ACTIVATION), 6 * HOP_US
    assert job.step_us == pytest.approx(300 + all_to_alls_us + gradients_us, rel=0.1)


async def test_a_server_keeps_its_traffic_off_the_fabric_and_scale_shrinks_the_rest():
    job = await job_of(tp=4, pp=2, server=4, scale=0.125, steps=2)
    assert dict(job.bytes) == NO_BYTES | {"pp": 2 * 2 * ACTIVATION // 8}
    assert (job.scale, job.compute_us) == (0.125, pytest.approx(300 / 8, rel=0.001))
    assert "scaled by 0.125" in job.describe()


async def test_tflops_give_the_compute_time():
    result = await run(job=[{"model": MODEL, "tflops": 400}], fabric=FABRIC)
    assert result.jobs[0].step_us == pytest.approx(6 * 4 * (12 * 4096 + 1024) * 4096 * 1024 / 400e6)


async def test_jobs_flows_and_faults_share_a_fabric_with_one_digest():
    job = {"model": MODEL, "compute": "1ms", "scale": 0.01, "steps": 2}
    tables = {
        "job": [job | {"hosts": "h0-h3", "tp": 2, "dp": 2}, job | {"pp": 4, "placement": "random"}],
        "flow": [flow("4MiB")],
        "fault": [fault("blackhole", "p1-spine0", at="20us")],
    }
    first = await run(**tables, fabric=FABRIC)
    second = await run(**tables, fabric=FABRIC | {"threads": 3, "window": "37ns"})
    assert first.ok
    assert (first.digest, first.jobs) == (second.digest, second.jobs)
    assert first.jobs[0].retransmits > 0
    assert any(event.state == "ASSUMED_BAD" and event.host == "h1" for event in first.events)


@pytest.mark.parametrize("seed", [4, 8, 9])
async def test_the_window_does_not_change_what_a_critical_path_blames_on_loss(seed):
    model = {"layers": 4, "hidden": 256, "sequence": 128}
    tables = {
        "job": [{"model": model, "compute": "5us", "tp": 2, "dp": 2, "steps": 2}],
        "fault": [fault("loss", "p1-spine0", rate="5%")],
    }
    first = await run(**tables, fabric={"wire": "memory", "seed": seed})
    second = await run(**tables, fabric={"wire": "memory", "seed": seed, "window": "37ns"})
    assert first.jobs[0].retransmits > 0
    assert first.jobs == second.jobs


async def test_a_job_that_is_cut_off_ends_early_and_says_why():
    job = {"model": MODEL, "compute": "10us", "scale": 0.01, "dp": 4}
    result = await run(job=[job], fault=[fault("blackhole", "h2")], fabric=FABRIC)
    assert (result.jobs[0].status, result.jobs[0].verified) == ("TIMEOUT", False)
    assert "no working path joins" in result.failures[0]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"tp": 4, "dp": 4}, "16 GPUs, one on each host, but the fabric has 8"),
        ({"tp": 2, "hosts": "h0-h2"}, "hosts names 3"),
        ({"dp": 4, "ep": 3}, "ep must divide dp"),
        ({"pp": 8}, "need as many layers"),
        ({"tflops": 100}, "either compute"),
    ],
)
async def test_an_impossible_job_is_refused(keys, words):
    with pytest.raises(mrc.InputError, match=words):
        await job_of(**keys)
