"""Chakra traces: reading them, running them, and one rank's standing for others."""

import gzip
import json
import random
from pathlib import Path

import pytest
from running import run

import mrc_stack as mrc
from mrc_stack._engine import Graph
from mrc_stack._scenario.load import load
from mrc_stack._workloads.traces.chakra.schema import COLLECTIVES, NodeType
from mrc_stack._workloads.traces.chakra.writer import TraceWriter
from mrc_stack._workloads.traces.plan import Trace

KIB = 1024
FABRIC = {"hosts": 16, "planes": 1, "wire": "memory"}


@pytest.fixture
def write(tmp_path):
    """Takes a function of a writer and a rank, and gives the path of the first rank's file."""

    def write_ranks(program, ranks=range(4), stands_for=None, world=None):
        for rank in ranks:
            writer = TraceWriter(world, stands_for and stands_for(rank))
            program(writer, rank)
            (tmp_path / f"t.{rank}.et").write_bytes(writer.content)
        return tmp_path / f"t.{ranks[0]}.et"

    return write_ranks


@pytest.fixture(params=["packet", "flow"])
def engine(request):
    return request.param


async def result_of(path, engine="packet", **keys):
    result = await run(fabric=FABRIC | {"engine": engine}, trace=[{"file": path, **keys}])
    assert result.ok, result.failures
    return result


async def replay(path, engine="packet", **keys):
    return (await result_of(path, engine, **keys)).traces[0]


def refusal(path, **keys):
    with pytest.raises(mrc.InputError) as error:
        Trace.read({"file": path, **keys}).read_file()
    return str(error.value).replace(f"{path.parent}/", "")


def allreduce(writer, rank):
    writer.collective("allreduce", 4 * KIB, [writer.compute("forward", 1000)])


async def test_a_file_written_byte_by_byte_from_the_formats_field_numbers_runs(tmp_path):
    def framed(*fields):
        return bytes([len(body := b"".join(fields))]) + body

    def attribute(name, value):
        return b"\x52" + framed(b"\x0a", framed(name), value)

    header = framed(b"\x0a\x050.0.4")
    compute = framed(b"\x08\x09\x12\x02\xff!\x18\x04\x30\x63\x38\x64")  # id 9, 100 us
    sizes = attribute(b"comm_type", b"\x48\x02"), attribute(b"comm_size", b"\x68\x80\x08")
    allgather = framed(b"\x08\x03\x18\x07\x2a\x01\x09", *sizes)  # after 9, of 1,024 bytes
    for rank in range(3):
        (tmp_path / f"t.{rank}.et").write_bytes(header + allgather + compute)
    trace = await replay(tmp_path / "t.1.et")
    assert (trace.ranks, trace.collectives, trace.bytes) == (3, 1, 3 * 2 * KIB)
    assert 105 < trace.time_us < 130


@pytest.mark.parametrize(
    ("op", "inputs_sent"),
    {
        "allreduce": 6,
        "reduce": 3,
        "allgather": 12,
        "gather": 3,
        "scatter": 0.75,
        "broadcast": 3,
        "alltoall": 3,
        "reducescatter": 3,
        "barrier": 0,
    }.items(),
)
async def test_each_collective_sends_its_bytes_for_an_input(write, engine, op, inputs_sent):
    trace = await replay(write(lambda writer, rank: writer.collective(op, 8 * KIB)), engine)
    assert trace.bytes == inputs_sent * 8 * KIB
    assert trace.time_us > 5


async def test_an_alltoall_may_differ_in_size_by_rank(write, engine):
    path = write(lambda writer, rank: writer.collective("alltoall", 4 * KIB * rank))
    assert (await replay(path, engine)).bytes == pytest.approx(3 * KIB * (0 + 1 + 2 + 3), abs=12)


async def test_computes_take_turns_on_the_gpu_and_on_the_cpu_and_loads_do_not(write):
    def program(writer, rank):
        writer.compute("a", 10_250)
        writer.compute("b", 20_000)
        writer.compute("c", 7000, on_cpu=True)
        launch = writer.node(NodeType.COLLECTIVE, "c10d", [], {"is_cpu_op": True}, duration_us=30)
        writer.node(NodeType.LOAD, "load", [], {}, duration_us=36)
        writer.compute("d", 1250, [launch])

    assert (await replay(write(program))).time_us == 7 + 30 + 1.25


@pytest.mark.parametrize(("stream", "us"), [({}, 100), ({"stream": 7}, 160), ({"tid": 7}, 160)])
async def test_the_kernels_of_a_stream_keep_their_order(write, stream, us):
    def program(writer, rank):
        launch = writer.compute("launch", 50_000, on_cpu=True)
        writer.node(NodeType.COMPUTE, "first", [launch], stream, duration_us=10)
        second = writer.node(NodeType.COMPUTE, "second", [], stream, duration_us=10)
        writer.node(NodeType.LOAD, "after", [second], {}, duration_us=90)

    assert (await replay(write(program, [0]))).time_us == us


async def test_a_recorded_collective_waits_for_the_kernels_launched_before_it(write):
    def program(writer, rank):
        for _ in range(2):
            writer.node(NodeType.COMPUTE, "backward", [], {"stream": 7}, duration_us=100)
            barrier = writer.node(NodeType.COLLECTIVE, "nccl", [], {"stream": 20, "comm_type": 9})
            writer.node(NodeType.LOAD, "after", [barrier], {}, duration_us=1000)

    assert 1200 < (await replay(write(program))).time_us < 1230


@pytest.mark.parametrize(("control", "us"), [([], 30), ([999], 30), ([1, 999], 20), ([0], 30)])
async def test_control_dependencies_hold_unless_they_are_pytorchs_callers(write, control, us):
    def program(writer, rank):
        writer.node(NodeType.LOAD, "a", [], {}, duration_us=10, control_dependencies=control)
        writer.node(NodeType.LOAD, "b", [], {}, duration_us=20, control_dependencies=[0])

    assert (await replay(write(program, [0]))).time_us == us


async def test_a_groups_collectives_take_turns_in_the_order_of_time_and_not_of_the_file(write):
    def program(writer, rank):
        writer.collective("allreduce", KIB, [writer.compute("late", 500_000, on_cpu=True)])
        for _ in range(2):
            writer.compute("after", 1_000_000, [writer.collective("barrier", 0)])

    async def barriers(count):
        path = write(lambda writer, _: [writer.collective("barrier", 0) for _ in range(count)])
        return (await replay(path)).time_us

    assert 2000 < (await replay(write(program))).time_us < 2050
    assert await barriers(4) > 3 * await barriers(1)


def mesh_job(writer, rank):
    """Two stages of eight ranks, with tp = 2 and dp = 4, and a ring in each dp group."""
    tp, dp = [rank & ~1, rank | 1], [rank & 9 | n for n in (0, 2, 4, 6)]
    names = {"tp": f"tp{tp[0]}", "dp": f"dp{dp[0]}", "ends": f"ends{rank % 8}"}
    members = {"tp": tp, "dp": dp, "ends": [rank % 8, rank % 8 + 8]}
    last = writer.groups({"0": []} | {names[key]: ranks for key, ranks in members.items()})
    if rank >= 8:
        last = writer.receive(rank - 8, 9 * KIB, [last])
    last = writer.compute("layer", 150_000 if rank < 8 else 250_000, [last])
    last = writer.collective("allgather", 2 * KIB, [last], group=names["tp"])
    place = dp.index(rank)
    sent = writer.send(dp[(place + 1) % 4], KIB, [last], 5, names["dp"])
    last = writer.receive(dp[place - 1], KIB, [sent], 5, names["dp"])
    if rank < 8:
        writer.send(rank + 8, 9 * KIB, [last])
    for group in names["dp"], names["ends"], "0":
        last = writer.collective("allreduce", 16 * KIB, [last], group=group)


async def test_a_file_for_each_stage_sends_the_same_frames_as_a_file_for_each_rank(write, tmp_path):
    stages = write(mesh_job, [0, 8], lambda rank: range(rank, rank + 8), world=16)
    few = await result_of(stages)
    assert "leave `ranks` out" in refusal(stages, ranks=32)
    (tmp_path / "t.8.et").unlink()
    assert refusal(stages).startswith("t.8.et is missing: the trace has 16 ranks")
    every = await result_of(write(mesh_job, range(16)))
    assert few.digest == every.digest
    assert few.traces[0].note == "The traces of 2 ranks stand for all."
    collectives = 8 * 2 * 2 + 4 * 6 * 16 + 8 * 2 * 16 + 30 * 16
    assert few.traces[0].bytes == KIB * (collectives + 16 + 8 * 9)
    assert few.traces[0].collectives == 8 + 4 + 8 + 1


async def test_both_engines_send_a_meshs_bytes_in_about_the_same_time(write):
    path = write(mesh_job, [0, 8], lambda rank: range(rank, rank + 8), world=16)
    by_packets, by_flows = [await replay(path, engine) for engine in ("packet", "flow")]
    assert by_flows.bytes == by_packets.bytes
    assert by_flows.time_us == pytest.approx(by_packets.time_us, rel=0.05)


async def test_stages_may_interleave(write):
    def program(writer, rank):
        (writer.receive if rank % 2 else writer.send)(rank ^ 1, KIB)

    few = await result_of(write(program, [2, 3], lambda rank: range(rank % 2, 8, 2), world=8))
    assert few.digest == (await result_of(write(program, range(8)))).digest


@pytest.mark.parametrize("ranks", [2, 16])
async def test_with_ranks_the_named_file_stands_for_all(write, ranks):
    trace = await replay(write(allreduce).with_name("t.3.et"), ranks=ranks)
    assert (trace.ranks, trace.bytes) == (ranks, 2 * (ranks - 1) * 4 * KIB)


async def test_a_lone_file_says_that_its_collectives_sent_nothing(write):
    assert "give --ranks" in (await replay(write(allreduce, [0]))).describe()


async def test_a_group_that_no_node_lists_has_the_ranks_that_name_it(write):
    path = write(lambda writer, rank: writer.collective("allreduce", KIB, group=str(rank % 2)))
    trace = await replay(path)
    assert (trace.collectives, trace.bytes) == (2, 2 * 2 * KIB)


async def test_ranks_in_a_server_leave_it_by_all_their_nics(write):
    path = write(lambda writer, rank: writer.collective("allreduce", 64 * KIB), [0])
    result = await result_of(path, ranks=8, server=4)
    assert result.traces[0].bytes == 2 * 14 * 8 * KIB
    sent = [link.bytes for link in result.links if link.src in {f"h{n}" for n in range(8)}]
    assert len(sent) == 8
    assert min(sent) > 28 * KIB


def test_gzipped_ranks_mix_with_plain_ones_and_all_are_inputs(write, tmp_path):
    write(allreduce)
    for name in "t.0.et", "t.2.et":
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
    (tmp_path / "t.2.et").unlink()
    (tmp_path / "other.4.et").write_bytes(b"")
    scenario = load(tmp_path / "t.0.et.gz")
    names = [Path(name).name for name in scenario.trace[0].input_files]
    assert (scenario.name, names) == ("t", ["t.0.et.gz", "t.1.et", "t.2.et.gz", "t.3.et"])
    assert scenario.trace[0].read_file().ranks == 4


def test_a_missing_rank_is_named(write, tmp_path):
    path = write(allreduce, [0, 1, 3])
    assert refusal(path).startswith("t.2.et is missing")
    assert refusal(path.with_name("t.2.et")) == "cannot read t.2.et: No such file or directory"


def test_pytorchs_record_of_its_world_shows_that_the_last_ranks_are_missing(write):
    def program(writer, rank):
        record = {"pg_name": "0", "pg_desc": "default_pg", "ranks": [], "group_size": 8}
        values = json.dumps([json.dumps([record])]).encode()
        writer.node(NodeType.METADATA, "groups", [], {}, inputs={"values": values})

    assert refusal(write(program)).startswith("t.4.et is missing: the trace has 8 ranks")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_that_is_cut_anywhere_is_refused_by_name(write, pack):
    path = write(allreduce, [0, 1]).with_name("t.1.et")
    whole = pack(path.read_bytes())
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        assert "t.1.et" in refusal(path)
    assert refusal(path).endswith("the file is cut short")
    assert refusal(path).startswith("t.1.et: after node ")


def _crossed(writer, rank):
    writer.send(1 - rank, 8, [writer.receive(1 - rank, 8)])


def _crossed_groups(writer, rank):
    first = writer.collective("barrier", 0, group="ab"[rank])
    writer.collective("barrier", 0, [first], group="ba"[rank])


REFUSED = {
    "t.0.et: node 1 ('b') is in a cycle: 1 depends on 2 depends on 1": lambda w, rank: [
        w.compute(name, 1, [after]) for name, after in zip("abc", (1, 2, 1), strict=True)
    ],
    "t.0.et: node 0 ('a') depends on node 5, which is not": lambda w, rank: w.compute("a", 1, [5]),
    "t.0.et: node 7 ('b') has the id of an earlier node": lambda w, rank: [
        w.node(4, name, [], {}, id=7) for name in "ab"
    ],
    "t.1.et: node 0 ('allreduce'), collective 1 of all ranks, is allreduce of 9 bytes, but "
    "t.0.et: node 0 ('allreduce') is allreduce of 8 bytes": lambda w, rank: w.collective(
        "allreduce", 8 + rank
    ),
    "t.1.et: node 0 ('gather'), collective 1 of all ranks, is gather": lambda w, rank: w.collective(
        ["reduce", "gather"][rank], 8
    ),
    "t.1.et: node 1 ('barrier') is collective 2 of all ranks, but t.0.et has only 1": (
        lambda w, rank: [w.collective("barrier", 0) for _ in range(rank + 1)]
    ),
    "t.0.et: node 0 ('send') communicates with rank 2, but t.2.et is missing": (
        lambda w, rank: w.send(2, 8)
    ),
    "t.0.et: node 0 ('receive') receives from rank 1 with tag 3, but as that rank, t.1.et sends "
    "none": lambda w, rank: w.send(0, 8, tag=4) if rank else w.receive(1, 8, tag=3),
    "the ranks wait in a cycle: t.0.et: node 0 ('receive') waits for a message from rank 1; "
    "t.1.et: node 0": _crossed,
    "the ranks wait in a cycle: t.0.et: node 0 ('barrier') waits for the other": _crossed_groups,
    "t.1.et: node 1 ('barrier') is of a group that lacks rank 1": lambda w, rank: w.collective(
        "barrier", 0, [w.groups({"g": [0]})], group="g"
    ),
    "t.0.et: node 0 ('x'): it has no comm_size": lambda w, _: w.node(7, "x", [], {"comm_type": 0}),
    "t.0.et: node 0 ('x'): it has no comm_dst": lambda w, _: w.node(5, "x", [], {"comm_size": 1}),
    "t.0.et: node 0 ('x'): its comm_type is 10": lambda w, _: w.node(7, "x", [], {"comm_type": 10}),
    "t.0.et: node 0 ('send'): its comm_size is -1": lambda w, rank: w.send(1, -1),
    "t.0.et: node 0 ('x'): its type, 77, is not": lambda w, rank: w.node(77, "x", [], {}),
    "t.0.et: node 0 ('x'): it takes longer than an hour": lambda w, _: w.compute("x", 10**13),
    "t.0.et: node 0 ('x'): involved_dim picks": lambda w, rank: w.node(
        7, "x", [], {"involved_dim": [1, 0]}
    ),
    "t.0.et: node 0 ('x'): its list of groups is not valid JSON": lambda w, rank: w.node(
        1, "x", [], {}, inputs={"values": b'[{"pg_name": '}
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_error_names_the_file_and_the_node(write, message):
    assert refusal(write(REFUSED[message], [0, 1])).startswith(message)


def test_a_group_that_cannot_fill_the_ranks_is_refused(write):
    path = write(lambda w, _: w.collective("barrier", 0, [w.groups({"g": [0, 2]})], group="g"), [0])
    assert Trace.read({"file": path, "ranks": 8}).read_file().collectives == 4
    assert "2 ranks cannot be repeated to fill the 6" in refusal(path, ranks=6)


def test_pytorchs_json_is_sent_to_the_converter(tmp_path):
    (path := tmp_path / "t.0.et").write_text(json.dumps({"schema": "1.0.1", "nodes": [0] * 99}))
    assert "chakra_converter" in refusal(path)


def test_chakras_keys_are_refused_for_other_traces():
    with pytest.raises(mrc.InputError, match="ranks is only for a Chakra trace"):
        Trace.read({"file": "ring.goal", "ranks": 4})


def test_the_graph_grows_in_proportion_to_the_ranks(write):
    def ops(ranks):
        trace = Trace.read({"file": path, "ranks": ranks}).read_file()
        return len(trace.runnable(Graph()).graph)

    path = write(allreduce, [0])
    assert ops(160) <= 10 * ops(16)


def _random_program(writer, draw, ranks):
    groups = {name: [0, *draw.sample(range(1, ranks), draw.choice([1, 1, 3]))] for name in "ab"}
    nodes = [writer.groups({name: sorted(members) for name, members in groups.items()})]
    for _ in range(draw.randint(1, 8)):
        after, size = draw.sample(nodes, draw.randint(0, 1)), draw.choice([0, 1, 5000])
        group, tag, step = draw.choice([None, None, "a", "b"]), draw.randrange(2), draw.randrange(3)
        if draw.random() < 0.7:
            nodes.append(writer.collective(draw.choice(COLLECTIVES), size, after, group=group))
        else:
            nodes.append(writer.receive(-step % ranks, size, after, tag, group))
            nodes.append(writer.send(step, size, draw.sample(nodes, 1), tag, group))
        nodes.append(writer.compute("c", draw.randrange(9000), draw.sample(nodes, 1)))


@pytest.mark.parametrize("seed", range(4))
async def test_a_random_trace_is_refused_before_its_run_or_else_finishes(write, engine, seed):
    draw, finished = random.Random(seed), 0
    while finished < 5:
        keys = {"ranks": draw.choice([4, 8]), "server": draw.choice([1, 2]), "qps": 1 + seed % 2}
        keys["algorithm"] = draw.choice(["ring", "tree", "halving-doubling", "direct"])
        path = write(lambda writer, _, n=keys["ranks"]: _random_program(writer, draw, n), [0])
        try:
            finished += (await replay(path, engine, **keys)).status == "ok"
        except mrc.InputError as error:
            assert "t.0.et: node" in str(error)  # noqa: PT017 (either outcome is right)


async def test_a_handshake_adds_a_round_trip_to_each_collective(tmp_path, engine):
    times_us = []
    for handshakes in False, True:
        writer = TraceWriter(2, range(2), handshakes=handshakes)
        writer.collective("allgather", 64 * KIB)
        (tmp_path / "t.0.et").write_bytes(writer.content)
        times_us.append((await result_of(tmp_path / "t.0.et", engine)).traces[0].time_us)
    # Within a leaf: to and from a NIC, and two cables each way.
    assert times_us[1] - times_us[0] == pytest.approx(2 * 1.8 + 4 * 0.7, rel=0.02)
