"""Draws the traffic on which flow_error.py compares the two engines.

Each drawer is given the number of hosts and a budget of bytes, which bounds the packet engine's
time. It returns None if transfers of 1 MiB would not fit the budget, and is then asked again.
"""

import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from mrc_stack._workloads.collectives.algorithms import ALGORITHMS

Table = dict[str, Any]
MIB = 1 << 20
COLLECTIVES = (
    *["ring allreduce"] * 5,
    *["direct alltoall"] * 4,
    *["ring allgather", "ring reducescatter", "tree allreduce"],
    *(f"{algorithm} {op}" for op in ALGORITHMS if op != "barrier" for algorithm in ALGORITHMS[op]),
)


class Room(NamedTuple):
    hosts: int
    budget_mib: int
    nic_gbps: int

    def us(self, mib: float) -> float:
        """The time that a NIC needs for this much."""
        return mib * MIB * 8 / self.nic_gbps / 1000


class Traffic(NamedTuple):
    name: str
    tables: dict[str, list[Table]]
    hosts: list[int]  # those that take part, each as often as faults are to be drawn near it
    ideal_us: float  # roughly; it places the faults
    files: dict[str, str]


def _names(hosts: list[int]) -> list[str]:
    return [f"h{host}" for host in hosts]


def _flow(src: int, dst: int, mib: int, start_us: float = 0) -> Table:
    return {"src": f"h{src}", "dst": f"h{dst}", "size": f"{mib}MiB", "start": f"{start_us:.0f}us"}


def _random_flows(draw: random.Random, room: Room) -> list[tuple[int, int, int, float]]:
    """The source, destination, MiB and start of flows that differ in size and overlap in part."""
    count = min(draw.choice([2, 8, room.hosts, 2 * room.hosts]), room.budget_mib // 2)
    mean, spread = min(room.budget_mib / count, 256), draw.choice([0, 1, 2])
    flows = []
    for _ in range(count):
        src, dst = draw.sample(range(room.hosts), 2)
        mib = max(round(mean * draw.uniform(0.1, 1.9)), 1)
        flows.append((src, dst, mib, draw.uniform(0, spread * room.us(mean))))
    return flows


def draw_flows(draw: random.Random, room: Room, name: str) -> Traffic | None:
    hosts = list(range(room.hosts))
    if name == "random":
        flows = _random_flows(draw, room)
        rows = [_flow(*flow) for flow in flows]
        if draw.random() < 0.3:
            rows[::2] = [row | {"class": "bulk"} for row in rows[::2]]
        ideal_us = max(start + room.us(mib) for *_, mib, start in flows)
        return Traffic(name, {"flow": rows}, [src for src, *_ in flows], ideal_us, {})
    mib = room.budget_mib // room.hosts
    if name == "poisson":
        size, load = draw.choice([1, 2, 4, 8]), draw.choice([20, 40, 60])
        us = room.us(mib) * 100 / load
        table = {"kind": name, "sizes": f"{size}MiB", "load": f"{load}%", "duration": f"{us:.0f}us"}
        return Traffic(name, {"pattern": [table]}, hosts, us, {}) if mib >= 2 * size else None
    if name == "permutation":
        table = {"kind": name, "size": f"{mib}MiB"}
        return Traffic(name, {"pattern": [table]}, hosts, room.us(mib), {}) if mib else None
    draw.shuffle(hosts)
    senders = min(draw.choice([3, 7, 15, 31, 63]), room.hosts - 3)
    mib = room.budget_mib // 2 // senders
    rows = [_flow(src, hosts[0], mib) for src in hosts[1 : senders + 1]]
    if name == "victim":
        rows.append(_flow(hosts[-1], hosts[-2], mib * senders))
    exposed = hosts[:1] * senders + hosts[1 : senders + 1]  # half of the faults meet the receiver
    return Traffic(name, {"flow": rows}, exposed, room.us(mib * senders), {})


def _draw_groups(draw: random.Random, hosts: int) -> list[list[int]]:
    """All hosts as one group or as several side by side, or some of them."""
    ranks = draw.choice([hosts, hosts, hosts // 2, hosts // 4, hosts // 8, 8])
    if ranks < 4:
        ranks = hosts
    order, count = list(range(hosts)), hosts // ranks
    placement = draw.choice(["packed", "strided", "random"])
    if placement == "random":
        draw.shuffle(order)
    if placement == "strided":
        groups = [order[first::count][:ranks] for first in range(count)]
    else:
        groups = [order[first * ranks :][:ranks] for first in range(count)]
    return groups[: draw.choice([count, count, 1, 2])]


def draw_collective(draw: random.Random, room: Room, name: str) -> Traffic | None:
    (algorithm, op), groups = name.split(), _draw_groups(draw, room.hosts)
    ranks, iterations = len(groups[0]), draw.choice([1, 1, 2, 3])
    sent = 2 if op == "allreduce" else 1  # by each rank, in arrays
    mib = room.budget_mib // (sent * ranks * len(groups) * iterations)
    is_in_shares = op not in {"broadcast", "sendrecv"} and algorithm != "tree"
    if mib < (ranks if is_in_shares else 2):
        return None
    compute_us = draw.choice([0, 0, round(room.us(mib) / 2)])
    table = {
        "op": op,
        "algorithm": algorithm,
        "size": f"{mib}MiB",
        "iterations": iterations,
        "compute": f"{compute_us}us",
        "channels": draw.choice([1, 1, 1, 2]),
    }
    tables = {"collective": [table | {"hosts": _names(group)} for group in groups]}
    hosts = [host for group in groups for host in group]
    if draw.random() < 0.15:  # a checkpoint is written meanwhile
        pairs = [draw.sample(hosts, 2) for _ in range(2)]
        size = sent * mib * iterations
        tables["flow"] = [_flow(src, dst, size) | {"class": "bulk"} for src, dst in pairs]
    ideal_us = iterations * (compute_us + room.us(sent * mib))
    return Traffic(name, tables, hosts, ideal_us, {})


def _goal(rounds: list[list[tuple[int, int, int]]], calc_ns: list[int]) -> str:
    """In each round a rank computes, and then sends and receives all its messages at once."""
    lines = [f"num_ranks {len(calc_ns)}"]
    for rank, time_ns in enumerate(calc_ns):
        lines.append(f"rank {rank} {{")
        before: list[str] = []
        for number, messages in enumerate(rounds):
            calc = f"c{number}"
            lines += [f"{calc}: calc {time_ns}", *(f"{calc} requires {each}" for each in before)]
            before = [calc]
            for index, (src, dst, mib) in enumerate(messages):
                if rank in (src, dst):
                    op = (
                        f"send {mib * MIB}b to {dst}"
                        if rank == src
                        else f"recv {mib * MIB}b from {src}"
                    )
                    label, tag = f"m{number}_{index}", number * len(messages) + index
                    lines += [f"{label}: {op} tag {tag}", f"{label} requires {calc}"]
                    before.append(label)
        lines.append("}")
    return "\n".join(lines)


def _draw_round(draw: random.Random, name: str, ranks: int, number: int) -> list[tuple[int, int]]:
    if name == "halo":
        width = 2 ** (ranks.bit_length() // 2)
        steps = (1, -1, width, -width)
        return [(rank, (rank + step) % ranks) for rank in range(ranks) for step in steps]
    if name == "parameter servers":
        servers = max(ranks // 8, 1)
        pairs = [(rank, rank % servers) for rank in range(servers, ranks)]
        return [(dst, src) if number % 2 else (src, dst) for src, dst in pairs]
    return [(rank, (rank + draw.randrange(1, ranks)) % ranks) for rank in range(ranks)]


def draw_trace(draw: random.Random, room: Room, name: str) -> Traffic | None:
    if name == "matrix":
        flows = _random_flows(draw, room)
        rows = [f"{a}->{b} start {start:.0f} size {mib * MIB}" for a, b, mib, start in flows]
        text = "\n".join([f"Nodes {room.hosts}", f"Connections {len(rows)}", *rows])
        ideal_us = max(start + room.us(mib) for *_, mib, start in flows)
        tables = {"trace": [{"file": "trace.cm", "time_unit": "us"}]}
        return Traffic(name, tables, [src for src, *_ in flows], ideal_us, {"trace.cm": text})
    pairs = [_draw_round(draw, name, room.hosts, n) for n in range(draw.choice([1, 2, 2, 4]))]
    if not (mib := room.budget_mib // sum(map(len, pairs))):
        return None
    is_even = draw.random() < 0.5
    rounds = [
        [(src, dst, mib if is_even else draw.randint(1, 2 * mib - 1)) for src, dst in each]
        for each in pairs
    ]
    round_us = room.us(mib * {"halo": 4, "parameter servers": 7, "shuffle": 2}[name])
    calc_us = round_us * draw.choice([0, 0.2, 1])
    calc_ns = [round(1000 * calc_us * draw.uniform(0.8, 1.2)) for _ in range(room.hosts)]
    files = {"trace.goal": _goal(rounds, calc_ns)}
    ideal_us = len(rounds) * (round_us + calc_us)
    tables = {"trace": [{"file": "trace.goal"}]}
    return Traffic(name, tables, list(range(room.hosts)), ideal_us, files)


def _job_mib(job: Table) -> tuple[float, float]:
    """Roughly what a step sends over the fabric, and the least that a rank sends in one go."""
    model, tp, cp, dp, pp, ep = (job[key] for key in ("model", "tp", "cp", "dp", "pp", "ep"))
    activation = 2 * model["hidden"] * model["sequence"] / MIB
    gradients = 48 * model["layers"] * model["hidden"] ** 2 / MIB
    sequences, replicas = job["micro_batches"] * dp, cp * dp
    in_a_layer = 8 * (tp - 1) * (tp > job["server"]) + 6 * (cp - 1) + 8 * (ep > 1)
    between_stages = 2 * (pp * job["virtual_stages"] - 1)
    total = sequences * activation * (model["layers"] * in_a_layer + between_stages)
    total += (replicas - 1) * gradients * 2 * (job["micro_batches"] if job["zero"] == 3 else 1)
    least = activation / (tp * cp * max(ep // 2, 1))
    return total, min(least, gradients / (tp * pp * replicas)) if replicas > 1 else least


def draw_job(draw: random.Random, room: Room, name: str) -> Traffic | None:
    """A small model at its real size, so that the packet engine can run it."""
    gpus = draw.choice([room.hosts, room.hosts, room.hosts, max(room.hosts // 2, 8)])
    choices = {
        "tp": [1, 2, 4, 8, 8],
        "cp": [2, 4] if name == "long context" else [1],
        "pp": [1, 2, 4, 8],
        "ep": [2, 4, 8] if name == "experts" else [1],
        "zero": [3] if name == "FSDP" else [0, 0, 1],
        "virtual_stages": [1, 1, 2],
        "micro_batches": [1, 2, 4, 8],
        "server": [1, 4, 8, 8],
    }
    job: Table = {key: draw.choice(values) for key, values in choices.items()}
    job["dp"], rest = divmod(gpus, job["tp"] * job["cp"] * job["pp"])
    is_interleaved, is_sharded = job["virtual_stages"] > 1, job["zero"] > 0
    if rest or job["dp"] % job["ep"] or gpus <= job["server"] or gpus % job["server"]:
        return None
    if (is_sharded and job["dp"] == 1) or (is_interleaved and job["micro_batches"] % job["pp"]):
        return None
    job["model"] = {
        "layers": job["pp"] * job["virtual_stages"] * draw.choice([1, 2]),
        "hidden": draw.choice([512, 768, 1024, 1536, 2048]),
        "sequence": 1024 * draw.choice([1, 2, 4, 8]),
    }
    total_mib, least_mib = _job_mib(job)
    if least_mib < 1 or not 0.5 <= total_mib / room.budget_mib <= 1.5:
        return None
    if name == "experts":
        job["model"] |= {"experts": 8, "top_k": 2}
        job["expert_skew"] = draw.choice([1, 1, 1.5])
    if draw.random() < 0.15:
        job["slow_gpus"] = {f"h{draw.randrange(gpus)}": 1.3}
    slots, traffic_us = job["micro_batches"] + job["pp"] - 1, room.us(total_mib / gpus)
    compute_us = traffic_us * draw.choice([0.3, 1, 3]) / slots
    job |= {
        "hosts": f"h0-h{gpus - 1}",
        "virtual_stages": job["virtual_stages"] if job["pp"] > 1 else 1,
        "compute": f"{compute_us:.1f}us",
        "overlap": draw.random() < 0.7,
        "placement": draw.choice(["packed", "packed", "random"]),
    }
    return Traffic(name, {"job": [job]}, list(range(gpus)), traffic_us + compute_us * slots, {})


# Each kind's drawer, and the names of its sorts of traffic, as often as they are to be drawn.
DRAWERS: dict[str, tuple[Callable[[random.Random, Room, str], Traffic | None], Sequence[str]]] = {
    "flows": (draw_flows, ["permutation"] * 3 + ["random"] * 2 + ["incast", "victim", "poisson"]),
    "collective": (draw_collective, COLLECTIVES),
    "trace": (draw_trace, ["matrix", "halo", "parameter servers", "shuffle"]),
    "job": (draw_job, ["dense", "dense", "dense", "experts", "experts", "FSDP", "long context"]),
}


def draw_traffic(draw: random.Random, kind: str, room: Room) -> Traffic:
    """The name is drawn once, so that cheap traffic is not favoured. The budget grows to fit."""
    drawer, names = DRAWERS[kind]
    name = draw.choice(names)
    while (traffic := drawer(draw, room, name)) is None:
        room = room._replace(budget_mib=room.budget_mib + 1)
    return traffic
