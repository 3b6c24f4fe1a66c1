"""Measures the flow engine's speed beside SimGrid's on the same flows, and the packet engine's.

    .venv/bin/python tools/flow_speed.py [--rounds 3] [simgrid] [packet]

SimGrid needs Debian's libsimgrid-dev and g++. Times are CPU seconds on one thread, the least of the
rounds. The packet engine runs once, for some minutes.
"""

import argparse
import random
import resource
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import mrc_stack as mrc
from mrc_stack._scenario.result import Result

MIB = 1 << 20
FABRIC: dict[str, Any] = {"planes": 8, "wire": "memory", "threads": 1, "detail": "summary"}
# Plain max-min sharing with lazy updates: no TCP window, and no traffic of acknowledgements.
SIMGRID_OPTIONS = (
    *("--cfg=network/model:CM02", "--cfg=network/TCP-gamma:0", "--cfg=network/crosstraffic:0"),
    *("--cfg=network/optim:Lazy", "--log=root.thresh:warning"),
)
JOB = {
    "fabric": FABRIC | {"hosts": 64, "leaves": 4, "spines": 16},
    "job": [
        {"model": "llama3-8b", "tp": 8, "pp": 2, "dp": 4, "server": 8}
        | {"micro_batches": 8, "tflops": 400}
    ],
}

Flow = tuple[int, int, int, int]  # source, destination, start in ns, and bytes


class Case(NamedTuple):
    name: str
    hosts: int
    on_leaf: int
    oversubscription: int
    rounds: int  # of a permutation
    spread_us: int  # over which the flows start
    are_equal: bool = False
    routing: str = "usid+srh"

    def flows(self) -> list[Flow]:
        draw, flows = random.Random(1), []
        for _ in range(self.rounds):
            targets = draw.sample(range(self.hosts), self.hosts)
            for src, dst in enumerate(targets):
                size = 64 * MIB if self.are_equal else draw.randrange(8 * MIB, 120 * MIB)
                if src // self.on_leaf != dst // self.on_leaf:
                    flows.append((src, dst, draw.randint(0, 1000 * self.spread_us), size))
        return sorted(flows, key=lambda flow: flow[2])


CASES = (
    # With source routes, a QP of so large a fabric holds a sample of its paths. Chance then decides
    # when the last flow ends, and the flow engine refuses the run.
    Case(
        "equal sizes, all at once, adaptive",
        16_384,
        64,
        1,
        1,
        0,
        are_equal=True,
        routing="adaptive",
    ),
    Case("random sizes, all at once, 2 to 1", 2048, 32, 2, 1, 0),
    Case("random sizes and starts, half load", 1024, 32, 1, 8, 11_000),
    Case("random sizes and starts, 2 to 1, overload", 256, 16, 2, 16, 12_000),
)


class Timing(NamedTuple):
    whole_s: float  # with reading the flows, building the fabric and collecting the answers
    run_s: float
    times_us: list[float]


def _timed_run(scenario: dict[str, Any], engine: str) -> tuple[Result, float, float]:
    """The CPU seconds of the whole call, and the engine's share of them."""
    began, began_wall = time.process_time(), time.monotonic()
    result = mrc.run(scenario, engine=engine)
    cpu_s, wall_s = time.process_time() - began, time.monotonic() - began_wall
    if not result.ok:
        raise SystemExit(result.failures[0])
    return result, cpu_s, cpu_s * result.wall.run_s / wall_s


def ours(case: Case, flows: list[Flow], folder: Path) -> Timing:
    rows = [f"{src}->{dst} start {ns} size {size}" for src, dst, ns, size in flows]
    # The comment differs each time, so that the file is not found among those read before.
    head = [f"Nodes {case.hosts}", f"Connections {len(rows)}", f"# {time.monotonic()}"]
    (path := folder / "flows.cm").write_text("\n".join([*head, *rows]))
    shape = {"leaves": case.hosts // case.on_leaf, "spines": case.on_leaf // case.oversubscription}
    fabric = FABRIC | shape | {"hosts": case.hosts, "routing": case.routing}
    scenario = {"fabric": fabric, "trace": [{"file": path, "time_unit": "ns"}]}
    # Some of these runs would be refused once they have ended. Only their speed matters here.
    with mock.patch("mrc_stack._scenario.run.check_flow_run"):
        result, whole_s, run_s = _timed_run(scenario, "flow")
    by_line = sorted(result.traces[0].csv_rows("trace_messages"), key=lambda row: row[1])
    return Timing(whole_s, run_s, [row[-1] for row in by_line])


def lone_flow() -> tuple[float, float]:
    """The payload's bytes a second and the fixed delay of one flow, by the packet engine."""
    sizes = 8 * MIB, 40 * MIB
    runs = (mrc.run({"flow": [{"src": "h0", "dst": "h2", "size": n}]}, **FABRIC) for n in sizes)
    short_s, long_s = (result.flows[0].completion_us / 1e6 for result in runs)
    rate = (sizes[1] - sizes[0]) / (long_s - short_s)
    return rate, short_s - sizes[0] / rate


def simgrid(case: Case, flows: list[Flow], program: Path, rate: float, delay_s: float) -> Timing:
    uplinks = rate * case.on_leaf / case.oversubscription
    lines = [f"{case.hosts} {case.on_leaf} {rate} {uplinks} {delay_s}"]
    lines += [f"{src} {dst} {ns / 1e9} {size}" for src, dst, ns, size in flows]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    printed = subprocess.check_output(
        [program, *SIMGRID_OPTIONS], input="\n".join(lines), text=True
    )
    whole_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    run_s, *ends_s = map(float, printed.split())
    times_us = [1e6 * end - flow[2] / 1e3 for end, flow in zip(ends_s, flows, strict=True)]
    return Timing(whole_s, run_s, times_us)


def beside_simgrid(rounds: int, folder: Path) -> Iterator[str]:
    source, program = Path(__file__).with_name("simgrid_flows.cpp"), folder / "simgrid_flows"
    subprocess.run(["g++", "-O2", "-std=c++17", source, "-lsimgrid", "-o", program], check=True)
    rate, delay_s = lone_flow()
    yield (
        "| Flows | Hosts | Run: ours, SimGrid's | Ratio | With set-up | Ratio | "
        "Flows' times differ by: median, worst |\n|---|---|---|---|---|---|---|"
    )
    for case in CASES:
        flows = case.flows()
        pairs = [
            (ours(case, flows, folder), simgrid(case, flows, program, rate, delay_s))
            for _ in range(rounds)
        ]
        we, they = (min(timings) for timings in zip(*pairs, strict=True))
        apart = [abs(a / b - 1) for a, b in zip(we.times_us, they.times_us, strict=True)]
        yield (
            f"| {len(flows):,}: {case.name} | {case.hosts:,} "
            f"| {we.run_s:.3f} s, {they.run_s:.3f} s | {they.run_s / we.run_s:.1f} "
            f"| {we.whole_s:.3f} s, {they.whole_s:.3f} s | {they.whole_s / we.whole_s:.1f} "
            f"| {statistics.median(apart):.1%}, {max(apart):.1%} |"
        )


def beside_packets(rounds: int) -> Iterator[str]:
    runs = {
        "flow": min((_timed_run(JOB, "flow") for _ in range(rounds + 1)), key=lambda run: run[1]),
        "packet": _timed_run(JOB, "packet"),
    }
    yield "| Engine | Step | Run | With set-up |\n|---|---|---|---|"
    for engine, (result, whole_s, run_s) in runs.items():
        step_s = result.jobs[0].step_us / 1e6
        yield f"| `{engine}` | {step_s:.4f} s | {run_s:.4f} s | {whole_s:.4f} s |"
    run, whole = (runs["packet"][column] / runs["flow"][column] for column in (2, 1))  # type: ignore[operator]
    yield f"| Ratio | | {run:,.0f} | {whole:,.0f} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("rivals", nargs="*", default=["simgrid", "packet"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tables = {
            "simgrid": beside_simgrid(options.rounds, Path(folder)),
            "packet": beside_packets(options.rounds),
        }
        if unknown := set(options.rivals) - set(tables):
            parser.error(f"no rival {unknown.pop()}; choose from {', '.join(tables)}")
        for rival in options.rivals:
            for line in tables[rival]:
                print(line, flush=True)
            print()


if __name__ == "__main__":
    main()
