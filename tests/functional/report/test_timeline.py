"""`--timeline`, and how summaries and reports show a critical path and the flow engine."""

import itertools
import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from unittest import mock

import pytest
import trio
from reports import Page, mrc, read_table
from running import fault, flow, run

import mrc_stack
from mrc_stack._cli import main
from mrc_stack._report import chrome_trace
from mrc_stack._workloads.timeline import history

SLOW_PORT = """
[fabric]
hosts = 64
leaves = 8
spines = 8
[[job]]
name = "llm <b>\\"1\\""
model = { layers = 2, hidden = 512, sequence = 64 }
tp = 8
pp = 2
dp = 4
micro_batches = 2
compute = "20us"
server = 8
steps = 3
[[fault]]
target = "h21:p5-leaf2"
kind = "slow"
link_rate = "10Gbps"
at = "100us"
"""
SMALL_JOB = {
    "model": {"layers": 8, "hidden": 64, "sequence": 16},
    "pp": 2,
    "dp": 2,
    "compute": "1ms",
}


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.toml").write_text(SLOW_PORT)


def mrc_report(capsys, *words):
    with (
        mock.patch.object(sys, "argv", ["mrc", "report", *words]),
        pytest.raises(SystemExit) as end,
    ):
        main()
    return end.value.code, capsys.readouterr().err


def result_of(**tables):
    return trio.run(lambda: run(**tables))


class Trace:
    """Reads a file as the format's documentation says, and as strictly as Perfetto does.

    `slices` has the start, end, name and arguments of each, by its thread's name or its category.
    """

    def __init__(self, path):
        document = json.loads(Path(path).read_text(encoding="utf-8"), parse_constant=pytest.fail)
        self.about, self.slices = document["otherData"], defaultdict(list)
        threads, begun = {}, {}
        for event in document["traceEvents"]:
            phase, name, start = event["ph"], event["name"], round(1000 * event.get("ts", 0))
            assert isinstance(event["pid"], int)
            assert start >= 0
            if name == "thread_name":
                threads[event["pid"], event["tid"]] = event["args"]["name"]
            elif phase in "Xi":
                end = start + round(1000 * event.get("dur", 0))
                track = threads[event["pid"], event["tid"]]
                self.slices[track].append((start, end, name, event.get("args")))
            elif phase in "be":
                key = event["pid"], event["cat"], event["id2"]["local"], name
                if phase == "b":
                    assert begun.setdefault(key, (start, event["args"]))[0] == start
                else:
                    began, args = begun.pop(key)
                    self.slices[event["cat"]].append((began, start, name, args))
            else:
                assert phase in "MC"
        assert begun == {}
        assert all(start <= end for own in self.slices.values() for start, end, *_ in own)
        for name in threads.values():
            ordered = sorted(each[:2] for each in self.slices[name])
            assert all(one[1] <= other[0] for one, other in itertools.pairwise(ordered))

    def us(self, track, pattern=""):
        return sum(b - a for a, b, name, _ in self.slices[track] if re.search(pattern, name)) / 1000


@pytest.mark.parametrize("engine", ["packet", "flow"])
def test_a_slow_port_is_named_in_the_result_the_summary_the_report_and_the_timeline(capsys, engine):
    if engine == "flow":  # which refuses transfers as short as the packet engine's test needs
        Path("s.toml").write_text(SLOW_PORT.replace("hidden = 512", "hidden = 4096"))
    outputs = "--timeline", "t.json", "--report", "r.html", "--csv", "tables"
    ran = mrc(capsys, "run", "s.toml", "--engine", engine, "--json", *outputs)
    assert ran.status == 0
    Path("result.json").write_text(ran.out)
    (job,) = json.loads(ran.out)["jobs"]
    first = job["critical_path"][0]
    assert (first["kind"], first["host"], first["link"]) == ("dp", "h21", "h21:p5-leaf2")
    assert read_table("tables/job_critical_path.csv")[0]["link"] == "h21:p5-leaf2"

    words = "gradients at h21, held up by h21:p5-leaf2 (slowed to 10Gbps)"
    texts = [text for text in Page(Path("r.html").read_text(encoding="utf-8")).texts if text]
    assert words in texts[texts.index("Where the time goes") + 1]
    assert texts.index("Where the time goes") < texts.index("mean step")
    assert "h21" in texts[texts.index("What the GPUs do") : texts.index("Goodput")]
    summary = " ".join(mrc(capsys, "run", "s.toml", "--engine", engine).out.split())
    assert summary.index(words) < summary.index("A training job")

    trace = Trace("t.json")
    assert trace.us("critical path") == pytest.approx(sum(job["steps_us"]), abs=0.002)
    assert trace.us("critical path") == trace.us("steps")
    assert trace.us("critical path", re.escape(words)) > 0
    assert trace.us("critical path", "held up") == pytest.approx(
        sum(entry["us"] for entry in job["critical_path"] if entry["cause"]), abs=0.1
    )
    (own,) = (track for track in trace.slices if "h21" in track)
    assert trace.us(own, "pass") == pytest.approx(3 * job["compute_us"], rel=0.01)
    assert [(each[0], each[2]) for each in trace.slices["fault"]] == [
        (100_000, "slow on h21:p5-leaf2")
    ]
    assert any(args["bytes"] and "gradients" in name for *_, name, args in trace.slices["transfer"])
    assert trace.about["left_out"] == ""

    assert mrc_report(capsys, "result.json", "--timeline", "again.json")[0] == 0
    mrc_stack.load_result("result.json").save_timeline("python.json")
    assert (
        Path("again.json").read_text()
        == Path("t.json").read_text()
        == Path("python.json").read_text()
    )


def test_flows_collectives_arrivals_flaps_and_path_events_are_in_the_timeline():
    result = result_of(
        fabric={"wire": "memory"},
        flow=[flow("4MiB", name='a "flow"\n')],
        collective=[{"op": "allreduce", "size": "256KiB", "iterations": 3}],
        pattern=[{"kind": "poisson", "sizes": "websearch", "load": 0.1, "duration": "100us"}],
        fault=[fault("flap", "p0-leaf0:p0-spine1", period="40us", until="100us")],
    )
    result.save_timeline("t.json")
    trace = Trace("t.json")
    assert trace.us("transfer", "flow") == pytest.approx(result.flows[0].completion_us, abs=0.002)
    assert len(trace.slices["transfer"]) == 1 + result.patterns[0].flows
    assert trace.us("collective") == pytest.approx(sum(result.collectives[0].times_us), abs=0.004)
    assert [each[:2] for each in trace.slices["fault"]] == [
        (n, n + 20_000) for n in (0, 40_000, 80_000)
    ]
    paths = [event.text for event in result.events if event.kind == "path"]
    assert [name for _, _, name, _ in trace.slices["path events"]] == paths != []


def test_a_long_run_keeps_its_slowest_step_and_says_what_it_left_out(monkeypatch):
    for name in ("MOST_LEGS", "MOST_ACTIVITIES"):
        monkeypatch.setattr(history, name, 60)
    monkeypatch.setattr(chrome_trace, "MOST_STEPS", 15)
    slow = fault("slow", "h1", link_rate="100Mbps", at="21ms", until="23ms")
    result = result_of(fabric={"engine": "flow"}, job=[SMALL_JOB | {"steps": 20}], fault=[slow])
    result.save_timeline("t.json")
    trace, steps_us = Trace("t.json"), result.jobs[0].steps_us
    slowest = steps_us.index(max(steps_us))
    assert slowest > 5
    assert 5 < len(trace.slices["critical path"]) <= 60
    assert trace.slices["critical path"][0][0] == trace.slices["steps"][slowest][0]
    assert "first 15 of 20 steps" in trace.about["left_out"]
    assert "only a part of job's critical path, ranks' work" in trace.about["left_out"]


def test_a_job_too_large_to_follow_still_shows_the_rank_at_fault():
    job = {"model": {"layers": 65, "hidden": 64, "sequence": 16}, "pp": 65, "dp": 16}
    job |= {"compute": "1ms", "slow_gpus": {"h777": 20}}
    fabric = {"engine": "flow", "hosts": 1040, "leaves": 26, "spines": 40, "detail": "summary"}
    result = result_of(fabric=fabric | {"planes": 1}, job=[job])
    (job,) = result.jobs
    assert history.MOST_ENTRIES < len(job.critical_path) <= history.MOST_ENTRIES + 3
    assert sum(entry.us for entry in job.critical_path) == pytest.approx(job.step_us)
    (slow,) = (rank for rank in job.timeline.ranks if rank.host == "h777")
    assert sum(slow.on_path) / 100 * job.timeline.interval_us == pytest.approx(20_000, rel=0.02)
    result.save_timeline("t.json")
    trace = Trace("t.json")
    assert trace.us("h777 (stage 48)", "pass") == pytest.approx(20_000, abs=0.01)
    sampled = [trace.us(track, "pass") for track in trace.slices if "sampled every" in track]
    assert sampled == pytest.approx([1000] * max(len(sampled), 8), rel=0.1)


def test_a_timeline_that_cannot_be_written_is_refused_before_the_run(capsys):
    for path, why in [("s.toml", "also an input"), ("no/t.json", "no folder")]:
        ran = mrc(capsys, "run", "s.toml", "--timeline", path)
        assert (ran.status, ran.out) == (2, "")
        assert why in ran.err
    assert Path("s.toml").read_text() == SLOW_PORT


def test_a_comparison_or_a_damaged_result_gets_no_timeline(capsys):
    released = Path(__file__).parents[2] / "released" / "e309af3"
    status, error = mrc_report(capsys, str(released / "comparison.json"), "--timeline", "t.json")
    assert (status, "is a comparison" in " ".join(error.split())) == (2, True)
    document = json.loads(result_of(fabric={"engine": "flow"}, job=[SMALL_JOB]).to_json())
    document["jobs"][0]["timeline"]["path"]["kind"].pop()
    Path("damaged.json").write_text(json.dumps(document))
    status, error = mrc_report(capsys, "damaged.json", "--timeline", "t.json")
    assert (status, "differ in length" in " ".join(error.split())) == (2, True)
    assert not Path("t.json").exists()


def test_a_result_from_before_critical_paths_still_gets_its_timeline_and_chart(capsys):
    stored = Path(__file__).parents[2] / "released" / "e309af3" / "result.json"
    assert mrc_report(capsys, str(stored), "--timeline", "t.json", "-o", "r.html")[0] == 0
    assert Trace("t.json").us("steps") > 0
    texts = Page(Path("r.html").read_text(encoding="utf-8")).texts
    assert "forward pass" in texts
    assert "Where the time goes" not in texts


def test_nothing_shown_of_the_flow_engine_claims_packets_or_verification(capsys):
    Path("s.toml").write_text(
        '[[flow]]\nsrc = "h0"\ndst = "h2"\nsize = "4KiB"\n'
        '[[collective]]\nop = "allreduce"\nsize = "16KiB"\n'
        '[[job]]\nmodel = { layers = 2, hidden = 8, sequence = 4 }\ndp = 2\ncompute = "1us"\n'
    )
    ran = mrc(capsys, "run", "s.toml", "--engine", "flow", "--report", "r.html")
    page = " ".join(Page(Path("r.html").read_text(encoding="utf-8")).texts)
    page = page[page.index("mrc-stack run") : page.rindex("Settings")]
    for text in (" ".join(ran.out.split()), page):
        assert "flow engine" in text
        assert "too short for the flow engine" in text
        assert not re.search(
            "verified|resent|timeouts|trimmed|frames over|Queues|KiB queue|window", text
        )
