"""Draws the fabrics and faults on which flow_error.py compares the two engines."""

import itertools
import math
import random
from typing import Any, NamedTuple

from mrc_stack._topology import Topology

Table = dict[str, Any]

HOSTS = (8, 16, 16, 24, 32, 32, 48, 64, 64, 128, 256)
NICS = ((8, 100), (8, 100), (4, 200), (4, 100), (2, 400), (2, 100), (1, 400), (1, 100))
SHAPES = ("two tiers",) * 5 + ("three tiers", "rails", "zcube") * 2 + ("htsim file", "cable list")
SOURCE_ROUTINGS = ("usid+srh", "usid+srh", "usid+srh", "usid", "srh")
ROUTINGS = (*SOURCE_ROUTINGS, "ecmp", "structured-ev", "adaptive", "flowlet")
PATH_POLICIES = ("spray",) * 7 + ("random", "rtt", "reps")
HEALTHS = ("healthy", "healthy", "dead", "slow", "flapping")


class Design(NamedTuple):
    """The choices that a user weighs against each other."""

    hosts: int
    shape: str
    leaves: int
    oversubscription: int
    ports: int
    port_gbps: int
    transport: str
    routing: str
    path_policy: str
    trimming: bool
    dcqcn: bool
    keeps_planes: bool  # under a baseline, which otherwise gets one fast plane where it can
    reconverge: str | None
    qps: int
    mtu: int

    @property
    def nic_gbps(self) -> int:
        return self.ports * self.port_gbps

    @property
    def planes(self) -> int:
        if self.shape == "zcube":
            return 2
        is_one_plane = self.transport != "mrc" and not self.keeps_planes
        return 1 if is_one_plane else self.ports

    @property
    def routing_in_use(self) -> str:
        """A baseline adapts where MRC's switches would, on the one plane that this needs."""
        if self.transport == "mrc":
            return self.routing
        return "adaptive" if self.routing in ROUTINGS[-2:] and self.planes == 1 else "ecmp"

    @property
    def link_gbps(self) -> int:
        return self.nic_gbps // self.planes


def draw_design(draw: random.Random) -> Design:
    shape = draw.choice(SHAPES)
    hosts = draw.choice([16, 16, 64, 64, 256] if shape == "zcube" else HOSTS)
    least = 2 if shape == "two tiers" else 4
    leaves = [n for n in (2, 4, 8, 16) if n >= least and hosts % n == 0 and 2 <= hosts // n <= 32]
    ports, port_gbps = draw.choice(NICS)
    transport = draw.choice(["mrc"] * 6 + ["roce"] * 3 + ["credit"])
    return Design(
        hosts=hosts,
        shape=shape,
        leaves=draw.choice(leaves),
        oversubscription=draw.choice([1, 1, 1, 2, 2, 4]),
        ports=ports,
        port_gbps=port_gbps,
        transport=transport,
        routing=draw.choice(ROUTINGS),
        path_policy=draw.choice(PATH_POLICIES),
        trimming=draw.random() < 0.9,
        dcqcn=draw.random() < 0.75,
        keeps_planes=draw.random() < 0.2,
        reconverge=draw.choice([None, None, "10ms", "200us"]),
        qps=draw.choice([1, 1, 1, 2, 4]),
        mtu=draw.choice([4096] * 8 + [2048, 1024]),
    )


def draw_rival(draw: random.Random, design: Design) -> Design:
    """A design that differs in one choice, as in a study."""
    others = ["roce", "roce", "credit"] if design.transport == "mrc" else ["mrc"]
    changes: list[Table] = [{"transport": draw.choice(others)} for _ in range(4)]
    changes.append({"qps": 1 if design.qps > 1 else 4})
    if design.shape != "zcube":
        changes.append({"oversubscription": 1 if design.oversubscription > 1 else 2})
    if design.shape != "two tiers":
        changes.append({"shape": "two tiers"})
    if design.transport == "roce":
        changes.append({"dcqcn": not design.dcqcn})
    if design.transport == "mrc":
        is_source_routed = design.routing in SOURCE_ROUTINGS
        changes.append({"routing": draw.choice(ROUTINGS[-4:]) if is_source_routed else "usid+srh"})
        if design.shape != "zcube":
            ports = 1 if design.ports > 1 else 4
            changes.append({"ports": ports, "port_gbps": design.nic_gbps // ports})
    return design._replace(**draw.choice(changes))


def _htsim_file(design: Design, uplinks: int) -> str:
    """Two tiers, with two parallel cables from each leaf to each spine."""
    uplinks += uplinks % 2
    link = f"Downlink_speed_Gbps {design.link_gbps}\nDownlink_Latency_ns 1000"
    return (
        f"Nodes {design.hosts}\nTiers 2\nPodsize {design.hosts}\n"
        f"Tier 0\n{link}\nRadix_Down {design.hosts // design.leaves}\nRadix_Up {uplinks}\n"
        f"Tier 1\n{link}\nRadix_Down {2 * design.leaves}\nBundle 2\n"
    )


def _cable_list(design: Design, uplinks: int) -> str:
    """A full mesh of switches, as in one group of a dragonfly."""
    rows = [f"h{n},s{n * design.leaves // design.hosts}" for n in range(design.hosts)]
    pairs = [f"s{a},s{b}" for a, b in itertools.combinations(range(design.leaves), 2)]
    return "\n".join(["from,to", *rows, *pairs * math.ceil(uplinks / (design.leaves - 1))])


def _shape_settings(design: Design, files: dict[str, str]) -> Table:
    leaves = design.leaves
    uplinks = max(design.hosts // leaves // design.oversubscription, 1)
    clos = {"hosts": design.hosts, "leaves": leaves, "spines": uplinks, "planes": design.planes}
    match design.shape:
        case "zcube":
            return {"topology": "zcube", "hosts": design.hosts}
        case "three tiers":
            pods = 2 if leaves == 4 else 4
            return clos | {
                "pods": pods,
                "spines": pods * uplinks,
                "cores": uplinks * leaves // pods,
            }
        case "rails":
            return clos | {"rails": min(leaves, 8)}
        case "htsim file":
            files["fabric.topo"] = _htsim_file(design, uplinks)
            return {"topology": "fabric.topo", "planes": design.planes}
        case "cable list":
            files["cables.csv"] = _cable_list(design, uplinks)
            return {"topology": "cables.csv", "planes": design.planes}
    return clos


def settings_of(design: Design, files: dict[str, str]) -> Table:
    """The `[fabric]` table. Any file that it names is added to `files`."""
    fabric = _shape_settings(design, files)
    fabric |= {"link_rate": f"{design.link_gbps}Gbps", "transport": design.transport}
    fabric["mtu"] = design.mtu
    if design.reconverge and (design.transport != "mrc" or design.routing in ROUTINGS[-4:-2]):
        fabric["roce.reconverge"] = design.reconverge
    if design.transport == "mrc":
        keys = ("routing", "path_policy", "trimming")
        return fabric | {key: getattr(design, key) for key in keys}
    if design.routing_in_use == "adaptive":
        fabric["routing"] = "adaptive"
        fabric.pop("roce.reconverge", None)
    if design.transport == "roce":
        fabric["roce.dcqcn"] = design.dcqcn
    return fabric | {"roce.qp_per_port": design.planes > 1}


def _draw_target(draw: random.Random, graph: Topology, hosts: list[int], place: str) -> str:
    """A port of one of `hosts`, a link above that port's leaf, or the switch at its far end."""

    def pick(links: list[int]) -> int:  # takes one random number, so rival designs stay in step
        return links[int(draw.random() * len(links))]

    port = pick(graph.links_from(draw.choice(hosts)).tolist())
    from_leaf = graph.links_from(graph.ends(port)[1].number).tolist()
    uplink = pick([link for link in from_leaf if not graph.is_host_cable(link // 2)])
    if place == "switch":
        return graph.ends(uplink)[1].name
    return graph.cable_name((port if place == "port" else uplink) // 2)


def draw_faults(
    draw: random.Random, health: str, design: Design, graph: Topology, hosts: list[int], us: float
) -> list[Table]:
    """Faults in the way of `hosts`, whose work would take about `us` on an ideal fabric."""
    faults = []
    for _ in range(0 if health == "healthy" else draw.choice([1, 1, 1, 2, 3])):
        place = draw.choice(["uplink"] * 3 + ["port"] * 2 + ["switch"] * (health == "dead"))
        at = draw.choice([0, draw.uniform(0.1, 0.7) * us])
        fault = {"target": _draw_target(draw, graph, hosts, place), "at": f"{at:.0f}us"}
        if health == "dead":
            fault["kind"] = draw.choice(["down", "down", "blackhole"])
            if draw.random() < 0.3:
                fault["until"] = f"{at + 20 + draw.uniform(0.2, 1) * us:.0f}us"
        elif health == "slow":
            mbps = 1000 * design.link_gbps // draw.choice([2, 2, 4, 10])
            fault |= {"kind": "slow", "link_rate": f"{mbps}Mbps"}
        else:
            fault |= {"kind": "flap", "period": f"{50 + draw.uniform(0.2, 1.5) * us:.0f}us"}
        faults.append(fault)
    return faults
