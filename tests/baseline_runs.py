"""Runs for the tests of the baselines and the traffic classes."""

from running import LARGE

from mrc_stack._scenario.model import Scenario
from mrc_stack._scenario.run import RunOptions, run_alone

ONE_PLANE = {"planes": 1, "link_rate": "800Gbps"}
ROCE = {"transport": "roce", **ONE_PLANE}
PFC_ONLY = {**ROCE, "roce.dcqcn": False}
CREDIT = {"transport": "credit", **ONE_PLANE}
SENDERS = ["h4", "h5", "h6", "h8", "h9", "h12", "h13"]


async def run(scenario, pcap=None, **settings):
    """`scenario` is what a file would hold. The wire is memory unless `settings` name one."""
    return await run_alone(
        Scenario.read(scenario), {"wire": "memory", **settings}, RunOptions(pcap)
    )


def incast(size, **more):
    pattern = {"kind": "incast", "src": SENDERS, "dst": "h0", "size": size}
    return {"fabric": LARGE, "pattern": [pattern], **more}


def total(result, counter):
    return sum(getattr(flow, counter) for flow in result.flows)
