"""A critical path is the true one, adds up, and blames only what is at fault."""

import json
import random

import pytest
from running import fault, flow, run

from mrc_stack._engine import timeline
from mrc_stack._workloads.timeline import history, recorder, spans

BOTH = pytest.mark.parametrize("engine", ["packet", "flow"])
FABRIC = {"hosts": 8, "leaves": 2, "spines": 4, "planes": 2, "wire": "memory"}
# Every hop of its ring crosses the spines.
RING = {
    "model": {"layers": 1, "hidden": 384, "sequence": 64},
    "hosts": "h0,h4,h1,h5,h2,h6,h3,h7",
    "dp": 8,
    "compute": "100us",
    "overlap": False,
}
PIPELINE = {
    "model": {"layers": 8, "hidden": 64, "sequence": 16},
    "tp": 2,
    "pp": 2,
    "dp": 2,
    "server": 2,
    "micro_batches": 4,
    "compute": "300us",
    "steps": 2,
}


async def job_of(engine, job=RING, fabric=(), **tables):
    result = await run(job=[job], fabric=FABRIC | dict(fabric) | {"engine": engine}, **tables)
    assert result.ok
    (job,) = result.jobs
    times = [entry.us for entry in job.critical_path]
    assert times == sorted(times, reverse=True)
    assert sum(times) == pytest.approx(sum(job.steps_us), abs=1e-4)
    return job


def held_up(job):
    """The entry with a cause that took longest, if it took a fifth of the time."""
    entry = next(entry for entry in job.critical_path if entry.cause)
    same = sum(each.us for each in job.critical_path if each.cause == entry.cause)
    assert same > sum(job.steps_us) / 5
    assert entry.cause in job.explain()
    return entry


def random_goal(seed, stretched=None):
    """Ranks that compute on two CPUs and pass messages. One rank's computes may be 0.1% longer."""
    draws, ranks = random.Random(seed), 4
    lines, labels = [[] for _ in range(ranks)], [[] for _ in range(ranks)]

    def add(rank, text):
        label = f"l{len(labels[rank])}"
        lines[rank].append(f"{label}: {text}")
        recent = labels[rank][-3:]
        for before in draws.sample(recent, min(len(recent), 2)):
            lines[rank].append(f"{label} {draws.choice(['requires'] * 4 + ['irequires'])} {before}")
        labels[rank].append(label)

    for tag in range(30):
        src, dst = draws.sample(range(ranks), 2)
        time_ns = draws.randrange(100, 1000) * (1001 if src == stretched else 1000)
        add(src, f"calc {time_ns} cpu {draws.randrange(2)}")
        if draws.random() < 0.5:
            add(src, f"send 8b to {dst} tag {tag}")
            add(dst, f"recv 8b from {src} tag {tag}")
    blocks = (f"rank {rank} {{\n" + "\n".join(own) + "\n}\n" for rank, own in enumerate(lines))
    return f"num_ranks {ranks}\n" + "".join(blocks)


@pytest.mark.parametrize("seed", range(6))
async def test_stretching_a_ranks_computes_delays_the_end_by_their_time_on_the_path(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(timeline, "PATH_ROOM", 4 if seed < 3 else timeline.PATH_ROOM)

    async def trace_of(stretched):
        (tmp_path / "t.goal").write_text(random_goal(seed, stretched))
        fabric = FABRIC | {"engine": ["packet", "flow"][seed % 2]}
        return (await run(trace=[{"file": tmp_path / "t.goal"}], fabric=fabric)).traces[0]

    trace = await trace_of(None)
    assert sum(entry.us for entry in trace.critical_path) == pytest.approx(trace.time_us)
    on_path = {entry.host: entry.us for entry in trace.critical_path if entry.kind == "compute"}
    for rank in range(4):
        delay_us = (await trace_of(rank)).time_us - trace.time_us
        assert delay_us == pytest.approx(on_path.get(f"h{rank}", 0) / 1000, abs=0.02)


async def test_a_matrix_waits_for_its_start_time_and_then_for_its_message(tmp_path):
    (tmp_path / "t.cm").write_text("Nodes 4\n0->1 start 0 size 1000\n2->3 start 50 size 1000\n")
    (trace,) = (await run(trace=[{"file": tmp_path / "t.cm"}], fabric=FABRIC)).traces
    start, message = trace.critical_path
    assert (start.kind, start.us, start.host) == ("start", 50, None)
    assert (message.kind, message.host, message.link) == ("message", "h2", None)


@BOTH
@pytest.mark.parametrize("job", [RING, PIPELINE], ids=["ring", "pipeline"])
async def test_a_healthy_job_blames_nothing(engine, job):
    job = await job_of(engine, job)
    assert [entry for entry in job.critical_path if entry.link or entry.cause] == []
    assert job.explain().endswith("No link or GPU stands out.")


@BOTH
async def test_a_fault_that_does_no_harm_is_not_blamed(engine):
    in_order = {key: value for key, value in RING.items() if key != "hosts"} | {"compute": "300us"}
    job = await job_of(
        engine, in_order, fault=[fault("slow", "p0-leaf1:p0-spine2", link_rate="80Gbps")]
    )
    assert [entry for entry in job.critical_path if entry.link] == []


@BOTH
@pytest.mark.parametrize(
    ("kind", "target", "keys", "host", "cause"),
    [
        ("slow", "h5:p1-leaf1", {"link_rate": "25Gbps"}, "h5", "slowed to 25Gbps"),
        ("down", "h5:p1-leaf1", {}, "h5", "down"),
        ("down", "p0-leaf1:p0-spine2", {}, None, "down"),
        ("down", "p0-spine2", {}, None, "down"),
    ],
)
@pytest.mark.usefixtures("_times_unchecked")
async def test_a_fault_that_holds_up_the_gradients_is_named(
    engine, kind, target, keys, host, cause
):
    job = await job_of(engine, fault=[fault(kind, target, **keys)])
    entry = held_up(job)
    assert (entry.kind, entry.link, entry.cause) == ("dp", target, cause)
    assert entry.host == (host or entry.host)
    assert any(job.timeline.held_up_percent)


@pytest.mark.parametrize(("engine", "rate"), [("packet", "10Gbps"), ("flow", "50Gbps")])
@pytest.mark.usefixtures("_times_unchecked")
async def test_a_slow_spine_link_is_named(engine, rate):
    slow = fault("slow", "p0-leaf1:p0-spine2", link_rate=rate)
    entry = held_up(await job_of(engine, fault=[slow]))
    assert (entry.kind, entry.link, entry.cause) == ("dp", slow["target"], f"slowed to {rate}")


@BOTH
async def test_a_slow_gpu_is_named_although_a_rings_sends_only_queue_behind_it(engine):
    job = await job_of(engine, RING | {"slow_gpus": {"h5": 4}})
    entry = held_up(job)
    assert (entry.kind, entry.host, entry.link) == ("compute", "h5", None)
    assert entry.us == pytest.approx(400, abs=0.01)


async def test_a_traces_straggler_and_a_busy_expert_are_named(tmp_path):
    blocks = (f"rank {rank} {{\nl1: calc {ns}\n}}\n" for rank, ns in enumerate([1000, 1500, 1000]))
    (tmp_path / "t.goal").write_text("num_ranks 3\n" + "".join(blocks))
    (trace,) = (await run(trace=[{"file": tmp_path / "t.goal"}], fabric=FABRIC)).traces
    assert trace.explain() == (
        "100% of the critical path is compute at h1, "
        "held up by a GPU with 1.5 times the median compute."
    )
    model = {"layers": 2, "hidden": 64, "sequence": 16, "experts": 8}
    job = await job_of(
        "flow", {"model": model, "dp": 8, "ep": 8, "compute": "1ms", "expert_skew": 3}
    )
    assert (held_up(job).host, job.hosts_at_fault) == ("h0", {"h0"})


@BOTH
async def test_an_ecmp_collision_names_a_link_that_carried_two_connections(engine):
    fabric = FABRIC | {"transport": "roce", "planes": 1, "engine": engine}
    result = await run(job=[RING], fabric=fabric)
    entry = held_up(result.jobs[0])
    assert entry.cause == "an ECMP collision"
    sizes = {(link.src, link.dst): link.bytes for link in result.links}
    lower, upper = entry.link.split(":")
    assert max(sizes[lower, upper], sizes[upper, lower]) > 1.9 * sizes["h0", "p0-leaf0"]


@BOTH
async def test_too_few_spines_are_blamed_together_and_no_one_link(engine):
    job = await job_of(engine, RING | {"compute": "400us"}, {"spines": 2})
    assert held_up(job).cause in {"full leaf-to-spine links", "full spine-to-leaf links"}
    assert [entry for entry in job.critical_path if entry.link] == []


@BOTH
@pytest.mark.parametrize(
    ("flows", "spines", "start", "host"),
    [([("h2", "h6"), ("h3", "h7")], 2, "full ", None), ([("h7", "h5")], 4, "its full NIC", "h5")],
    ids=["spines", "NIC"],
)
async def test_a_noisy_neighbour_is_named(engine, flows, spines, start, host):
    half = RING | {"hosts": "h0,h4,h1,h5", "dp": 4, "compute": "10ms"}
    half["model"] = RING["model"] | {"hidden": 1152}  # or the flow engine finds the step too short
    noise = [flow("400MiB", *ends) for ends in flows]
    entry = held_up(await job_of(engine, half, {"spines": spines}, flow=noise))
    assert entry.cause.startswith(start)
    assert entry.cause.endswith("shared with another workload")
    assert entry.host == (host or entry.host)


@BOTH
async def test_a_path_that_has_little_memory_has_the_same_entries(engine, monkeypatch):
    job = PIPELINE | {"slow_gpus": {"h3": 1.5}}
    roomy = await job_of(engine, job)
    monkeypatch.setattr(timeline, "PATH_ROOM", 4)
    monkeypatch.setattr(timeline, "ACTIVITY_ROOM", 100)
    tight = await job_of(engine, job)
    assert sorted(map(repr, tight.critical_path)) == sorted(map(repr, roomy.critical_path))
    assert len(tight.timeline.path.us) < len(roomy.timeline.path.us) / 2
    assert roomy.timeline.activities.is_complete
    assert not tight.timeline.activities.is_complete
    assert [r.percent for r in tight.timeline.ranks] == [r.percent for r in roomy.timeline.ranks]


async def test_a_thinned_path_keeps_its_entries_its_picture_and_its_slowest_step(monkeypatch):
    monkeypatch.setattr(history, "MOST_LEGS", 200)
    slow = [fault("slow", "h1", link_rate="100Mbps", at="20ms", until="23ms")]
    whole = await job_of("flow", PIPELINE | {"steps": 30}, fault=slow)
    monkeypatch.setattr(recorder, "LEG_ROOM", 500)
    monkeypatch.setattr(spans, "PERIODS", 10)
    thin = await job_of("flow", PIPELINE | {"steps": 30}, fault=slow)
    assert thin.critical_path == whole.critical_path
    assert thin.timeline.path == whole.timeline.path
    assert any(thin.timeline.path.held_up_by)
    assert thin.timeline.path_percent != whole.timeline.path_percent
    held = [sum(each.timeline.held_up_percent) for each in (thin, whole)]
    assert held[0] == pytest.approx(held[1], rel=0.02)


async def test_every_entry_of_the_json_has_its_link_even_if_that_is_null():
    result = await run(job=[PIPELINE], fabric=FABRIC)
    for entry in json.loads(result.to_json())["jobs"][0]["critical_path"]:
        assert list(entry) == ["kind", "us", "host", "link", "cause"]


async def test_a_job_with_no_finished_step_has_no_path():
    (job,) = (await run(job=[PIPELINE], fabric=FABRIC, timeout="500us")).jobs
    assert (job.critical_path, job.explain(), job.path_table()) == ([], "", None)
    assert job.timeline.ranks[0].percent["forward"]
