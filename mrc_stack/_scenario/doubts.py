"""Refuses a run of the flow engine whose times may be further off than its bounds allow.

The engine works out each workload's doubt as it runs; see native/flow/congestion.h.
"""

from collections.abc import Sequence

from mrc_stack._config import error_bound, refuse_under_flow
from mrc_stack._engine import transfer_times
from mrc_stack._fabric import FabricCore, FaultPeriod
from mrc_stack._scenario.model import Scenario
from mrc_stack._workloads.flows.run import FlowRun
from mrc_stack._workloads.poisson.run import PoissonRun
from mrc_stack._workloads.schedule import Schedule

BACKLOG_FACTOR = 1.5  # among random arrivals, one transfer's delay passes on to those after it
NO_LINK = 2**32 - 1
AS_A_JOB = "time a whole job, in which compute hides most of this traffic"


def doubtful_share(schedule: Schedule) -> float:
    """Of its time or, for Poisson arrivals, of their mean time."""
    doubts = schedule.doubts
    if isinstance(schedule, PoissonRun):
        return BACKLOG_FACTOR * doubts.lateness_ps / max(doubts.transfers_ps, 1)
    if schedule.status != "ok" or schedule.end_ps is None:
        return 0
    return (doubts.latest_end - schedule.end_ps) / max(schedule.elapsed_ps, 1)


def _blocking(core: FabricCore) -> str:
    return (
        f"head-of-line blocking, in which {core.transport.backpressure} hold back traffic that "
        "only shares a link with congested traffic"
    )


def _uneven_paths(core: FabricCore, link: int) -> str:
    why = "the shape of the fabric"
    if link != NO_LINK:
        why = f"the fault on {core.topology.cable_name(link // 2)}"
    return f"congestion on paths that {why} makes uneven, among which QPs shift their traffic"


def _cause_and_remedy(core: FabricCore, schedule: Schedule) -> tuple[str, str]:
    """What is in doubt, and what would get an answer from the flow engine."""
    doubts = schedule.doubts
    spared = "SHARING" if isinstance(schedule, PoissonRun) else None  # it leaves their mean alone
    cause = next(each for each in doubts.causes if each != spared)
    if cause == "BLOCKING":
        return _blocking(core), AS_A_JOB
    if cause == "UNEVEN":
        return _uneven_paths(core, doubts.uneven_link), AS_A_JOB
    return {
        "SHORT": (
            "congested transfers so short that they end before their rates have settled",
            "use longer transfers",
        ),
        "POLICY": (
            f"the path policy {core.settings.path_policy} in a run that is mostly traffic",
            "use the path policy spray",
        ),
        "FLOWLETS": (
            "flowlets that may collide, as their paths depend on the queues of each moment",
            "use adaptive routing, which gives about the best that flowlets can do",
        ),
        "EV_DRAW": (
            "nearly full links on which EVs fall by chance, so that the slowest transfer depends "
            "on the seed",
            "use more QPs, or adaptive routing",
        ),
        "NEARNESS": (
            "near and far senders that share a link, of which NSCC gives the near ones more",
            AS_A_JOB,
        ),
        "SLOWED": (
            "a link that slows in the middle of a collective, whose QPs have got unequally far",
            "begin the fault before the collective",
        ),
        "SKEW": (
            "a collective in which some ranks get far ahead of the others, as in a tree or an "
            "all-to-all, or on congested or slow links",
            AS_A_JOB,
        ),
        "SHARING": (
            "a run that waits for transfers which compete for a link, and may get unequal shares",
            AS_A_JOB,
        ),
        "CHAIN": (
            "a ring with several QPs on each NIC that is so small that the latency of its hops "
            "sets its time",
            "use a larger array, or one QP and one channel for each NIC",
        ),
        "FAULTS": (
            "a run that is mostly traffic over paths which a fault has slowed or thinned out",
            AS_A_JOB,
        ),
        "CROWD": (
            "so many QPs on a leaf's uplinks that NSCC may starve some of them for a while",
            "use fewer QPs or longer transfers",
        ),
        "RECOVERY": (
            "a run so short that the time to recover from its faults is much of it",
            "use longer transfers",
        ),
    }[cause]


def _flapping_ps(core: FabricCore, period: FaultPeriod) -> int:
    """For how long a flap's link was in the routes. A baseline's switches soon take it out."""
    settings, flap = core.settings, period.plan
    time_ps = min(period.end_ps, core.engine.now) - period.start_ps
    stays_out = (
        not core.engine.transport.is_multipath
        and (flap.period or 0) * (1 - flap.duty) < settings.roce.reconverge
        and not any(core.topology.is_host_cable(link // 2) for link in period.links)
    )
    # A link that is the only way stays in use, and then the interruptions go on.
    seen_ps = transfer_times(core.engine).interrupted_at - period.start_ps
    return min(time_ps, max(settings.roce.reconverge, seen_ps)) if stays_out else time_ps


def _flap_doubt_ps(core: FabricCore) -> int:
    """A QP without a path may or may not meet an outage at each retry. Its waits double, so it is
    held up for at most twice the time of flapping."""
    if not transfer_times(core.engine).interrupted_at:
        return 0
    first_ps = core.settings.roce.first_timeout or 0
    flaps = [period for period in core.faults.periods if period.plan.period]
    return sum(2 * _flapping_ps(core, period) + first_ps for period in flaps)


def _outages_doubt_ps(core: FabricCore) -> int:
    """An adaptive baseline soon avoids a dead link. But the link may take a transfer's last
    packets with it, and only a timeout finds those."""
    if core.engine.transport.is_multipath or core.settings.routing != "adaptive":
        return 0
    outages = sum(
        max(min(period.end_ps, core.engine.now) - period.start_ps, 0) // period.plan.period + 1
        if period.plan.period
        else period.plan.cuts_carrier and period.start_ps > 0
        for period in core.faults.periods
    )
    return outages * (core.settings.roce.first_timeout or 0)


def _check_doubt(core: FabricCore, schedule: Schedule) -> None:
    bound, share = error_bound(core.settings), doubtful_share(schedule)
    transport, elapsed_ps = core.settings.transport, max(schedule.elapsed_ps, 1)
    if flap_ps := _flap_doubt_ps(core):
        is_one_time = not isinstance(schedule, FlowRun | PoissonRun) and schedule.status == "ok"
        if not is_one_time or flap_ps > bound * elapsed_ps:
            refuse_under_flow(
                f"{transport} QPs that a flapping link leaves without a path for much of the run: "
                "whether each retry meets the next outage turns on microseconds",
                "give the flap an `until`, and run a job for many times as long",
            )
    outages_ps = _outages_doubt_ps(core)
    if outages_ps > bound * elapsed_ps or (outages_ps and isinstance(schedule, PoissonRun)):
        refuse_under_flow(
            f"links that die in a short run with adaptive routing under {transport}, where each "
            "outage may or may not cost a timeout",
            "run a job for longer, and give any flap a longer period",
        )
    if share + (flap_ps + outages_ps) / elapsed_ps > bound:
        cause, remedy = _cause_and_remedy(core, schedule)
        refuse_under_flow(
            f"{cause}; here that may change the time by more than {bound:.0%}", remedy
        )


def check_flow_run(core: FabricCore, scenario: Scenario, schedules: Sequence[Schedule]) -> None:
    """Flows beside other work are its background. They are only marked as rough in the result."""
    if core.settings.moves_frames:
        return
    if transfer_times(core.engine).has_close_call:
        refuse_under_flow(
            "a flow that ends at about the time at which its path dies: whether it must wait for "
            "timeouts turns on microseconds",
            "move the fault to an earlier or a later time",
        )
    for schedule in [each for each in schedules if not isinstance(each, FlowRun)] or schedules:
        # Flows that are listed one by one are there to be compared with each other.
        if isinstance(schedule, FlowRun) and scenario.flow:
            pipes = schedule.pipes
            if (pipes["blocked_ps"] > error_bound(core.settings) * pipes["sending_ps"]).any():
                refuse_under_flow(_blocking(core))
        _check_doubt(core, schedule)
