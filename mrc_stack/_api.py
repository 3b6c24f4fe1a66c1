"""The public names of `mrc_stack`. Each is a promise; everything else may move."""

from mrc_stack._capture import Capture
from mrc_stack._clock import FabricTimeoutError
from mrc_stack._connection import Connection
from mrc_stack._controller import Controller, EvEvent, Probe, ProbeResult
from mrc_stack._cq import Completion, CompletionQueue
from mrc_stack._errors import (
    CompletionError,
    InputError,
    MachineError,
    MrcError,
    StalledError,
    UsageError,
)
from mrc_stack._events import Event
from mrc_stack._fabric import Fabric, open_fabric
from mrc_stack._faults import Fault
from mrc_stack._host import Host
from mrc_stack._link import Link, Rule
from mrc_stack._mapper import Finding, map_fabric
from mrc_stack._memory import Region, Remote
from mrc_stack._paths import Path
from mrc_stack._profiles import CcProfile, EvField, EvProfile
from mrc_stack._qp import QueuePair
from mrc_stack._scenario.result import Result
from mrc_stack._scenario.run import run_scenario
from mrc_stack._serve import connect_external
from mrc_stack._telemetry import LinkSeries, LinkStats, QpSeries, QpStats, Totals

__all__ = [
    "Capture",
    "CcProfile",
    "Completion",
    "CompletionError",
    "CompletionQueue",
    "Connection",
    "Controller",
    "EvEvent",
    "EvField",
    "EvProfile",
    "Event",
    "Fabric",
    "FabricTimeoutError",
    "Fault",
    "Finding",
    "Host",
    "InputError",
    "Link",
    "LinkSeries",
    "LinkStats",
    "MachineError",
    "MrcError",
    "Path",
    "Probe",
    "ProbeResult",
    "QpSeries",
    "QpStats",
    "QueuePair",
    "Region",
    "Remote",
    "Result",
    "Rule",
    "StalledError",
    "Totals",
    "UsageError",
    "connect_external",
    "map_fabric",
    "open_fabric",
    "run_scenario",
]
