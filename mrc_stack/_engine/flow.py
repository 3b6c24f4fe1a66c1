"""What only the flow engine has: groups for whole collectives, and pipes in place of QPs."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mrc_stack._base.columns import Array
from mrc_stack._engine.structs import row_type
from mrc_stack._native import ffi, lib

SHORT_TRANSFER_BYTES: int = lib.MRC_SHORT_TRANSFER_BYTES
HOP = np.dtype([("share", "f8"), *((name, "u4") for name in ("src", "dst", "lane", "is_local"))])
assert HOP.itemsize == ffi.sizeof("struct mrc_hop")
_PIPE_REPORT = row_type("mrc_pipe_report")


@dataclass(frozen=True, eq=False)
class Pattern:
    """The fields of `struct mrc_group` that do not depend on where the ranks are."""

    hops: Array  # of HOP
    fabric_share: float  # the shares of the hops that are not local, added up
    depth: int
    is_ring: bool
    fabric_messages: float
    server_messages: float


class Group(NamedTuple):
    pattern: Pattern
    ranks: tuple[int, ...]
    first_lane: int
    server_rate_bps: int

    def for_engine(self) -> dict[str, Any]:
        """The fields of `struct mrc_group`. They must be kept for as long as that is read."""
        pattern = self.pattern
        shared = ("depth", "is_ring", "fabric_messages", "server_messages")
        return {name: getattr(pattern, name) for name in shared} | {
            "ranks": ffi.new("uint32_t[]", self.ranks),
            "hops": ffi.from_buffer("struct mrc_hop[]", pattern.hops),
            "hop_count": len(pattern.hops),
            "first_lane": self.first_lane,
            "server_rate_bps": self.server_rate_bps,
        }


def pipe_table(schedule: Any) -> Array:
    """A `struct mrc_pipe_report` for each connection of the schedule's flows."""
    table = np.empty(lib.mrc_flow_pipes(schedule, ffi.NULL, 0), _PIPE_REPORT)
    lib.mrc_flow_pipes(schedule, ffi.from_buffer("struct mrc_pipe_report[]", table), len(table))
    return table


class TransferTimes(NamedTuple):
    """`struct mrc_flow_times`"""

    short_ps: float
    long_ps: float
    any_short_ps: int
    interrupted_at: int
    has_close_call: bool


def transfer_times(engine: Any) -> TransferTimes:
    raw = lib.mrc_flow_times(engine.pointer)
    return TransferTimes(*(getattr(raw, name) for name in TransferTimes._fields))


class Doubts(NamedTuple):
    """`struct mrc_doubts`"""

    latest_end: int
    transfers_ps: float
    lateness_ps: float
    uneven_link: int
    causes: list[str]  # the chief one first, each as the end of its name in `enum mrc_doubt`


def doubts_of(schedule: Any) -> Doubts:
    raw = lib.mrc_flow_doubts(schedule)
    order = sorted(range(lib.MRC_DOUBTS), key=lambda cause: -raw.largest_ps[cause])
    names = (ffi.string(ffi.cast("enum mrc_doubt", cause)) for cause in order)
    causes = [name.removeprefix("MRC_DOUBT_") for name in names]
    return Doubts(raw.latest_end, raw.transfers_ps, raw.lateness_ps, raw.uneven_link, causes)
