"""The seeded scenarios on which flow_error.py compares the two engines.

A seed gives two scenarios: the same traffic and faults on two designs that differ in one choice.
"""

import hashlib
import json
import random
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from flow_fabrics import HEALTHS, Design, Table, draw_design, draw_faults, draw_rival, settings_of
from flow_traffic import DRAWERS, Room, Traffic, draw_traffic

from mrc_stack._config import GivenSettings, complete

# The flow engine's error is published on the second set. Its refusals cover every miss in both, so
# to learn how often it misses, judge on new seeds.
SEEDS = {
    "fit": [*range(22000, 23740), *range(25000, 26550), *range(30000, 30700), *range(32000, 32800)],
    "judge": [*range(34000, 34800)],
}
BUDGETS_MIB = (256, 512, 1024, 2048, 2048, 4096)  # what a scenario sends in all


def _toml_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_toml_value(v)}" for key, v in value.items()) + " }"
    return json.dumps(value)


def _toml(fabric: Table, tables: Mapping[str, list[Table]]) -> str:
    sections = [("[fabric]", fabric)]
    sections += [(f"[[{key}]]", table) for key, listed in tables.items() for table in listed]
    return "\n".join(
        f"{heading}\n" + "".join(f"{key} = {_toml_value(v)}\n" for key, v in table.items())
        for heading, table in sections
    )


def _write(files: Mapping[str, str], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


class Case(NamedTuple):
    name: str  # the seed, and a or b
    kind: str
    traffic: str
    health: str
    design: Design
    files: dict[str, str]  # scenario.toml, and those that it names

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.files, sort_keys=True).encode()).hexdigest()[:12]

    def write(self, folder: Path) -> Path:
        _write(self.files, folder)
        return folder / "scenario.toml"

    def describe(self) -> str:
        design = self.design
        if design.transport == "mrc":
            how = f"{design.routing} {design.path_policy}" + " untrimmed" * (not design.trimming)
        else:
            how = "dcqcn" if design.transport == "roce" and design.dcqcn else "no dcqcn"
            how += " adaptive" * (design.routing_in_use == "adaptive")
        how += f", MTU {design.mtu}" * (design.mtu != 4096)
        return (
            f"{self.kind} ({self.traffic}), {design.transport} {how}, {design.qps} QP, "
            f"{design.hosts} hosts, {design.planes}x{design.link_gbps}G, {design.shape} "
            f"{design.oversubscription}:1, {self.health}"
        )


def _scenario_files(seed: int, design: Design, traffic: Traffic, health: str) -> dict[str, str]:
    files = dict(traffic.files)
    fabric = settings_of(design, files) | {"seed": seed, "wire": "memory", "threads": 1}
    with tempfile.TemporaryDirectory() as folder:
        _write(files, Path(folder))
        paths = {key: f"{folder}/{name}" for key, name in fabric.items() if name in files}
        graph = complete(GivenSettings().changed(fabric | paths)).graph
    draw = random.Random(f"{seed} faults")
    faults = draw_faults(draw, health, design, graph, traffic.hosts, traffic.ideal_us)
    tables = {
        key: [t if key == "trace" or "load" in t else t | {"qps": design.qps} for t in listed]
        for key, listed in traffic.tables.items()
    }
    if any("class" in table for table in tables.get("flow", [])):
        fabric["classes.bulk.weight"] = 20
    return files | {"scenario.toml": _toml(fabric, tables | {"fault": faults})}


def kind_of(seed: int) -> str:
    return list(DRAWERS)[seed % len(DRAWERS)]


def draw_cases(seed: int, most_mib: int = max(BUDGETS_MIB)) -> list[Case]:
    draw, kind = random.Random(f"{seed} design"), kind_of(seed)
    design, health = draw_design(draw), HEALTHS[seed % len(HEALTHS)]
    room = Room(design.hosts, min(draw.choice(BUDGETS_MIB), most_mib), design.nic_gbps)
    traffic = draw_traffic(random.Random(f"{seed} traffic"), kind, room)
    if kind == "trace" or traffic.name == "poisson":  # these have no `qps`
        design = design._replace(qps=1)
    files = rival_files = _scenario_files(seed, design, traffic, health)
    while rival_files == files:
        rival = draw_rival(draw, design)
        rival_files = _scenario_files(seed, rival, traffic, health)
    return [
        Case(f"{seed}a", kind, traffic.name, health, design, files),
        Case(f"{seed}b", kind, traffic.name, health, rival, rival_files),
    ]
