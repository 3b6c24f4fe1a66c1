"""Faults and path changes, marked on a time axis. However many there are, the marks stay few."""

from collections import Counter

import numpy as np
from matplotlib.axes import Axes

from mrc_stack._report.canvas import INK, RECOVERY, TROUBLE, Key
from mrc_stack._scenario.result import Result

FAULT_SLOTS, PATH_SLOTS = 400, 100
_PATH_MARKS = {
    "ASSUMED_BAD": ("v", Key("a path is retired", TROUBLE, "down")),
    "GOOD": ("^", Key("a path is back", RECOVERY, "up")),
    "withdrawn": ("v", Key("routes avoid a link", INK, "down")),
    "restored": ("^", Key("routes use it again", INK, "up")),
}


def fault_spans(result: Result) -> list[tuple[float, float]]:
    """The times during which any fault is on."""
    spans, since, active = [], 0.0, Counter[tuple[str | None, str | None]]()
    for event in (event for event in result.events if event.kind == "fault"):
        fault = event.fault, event.target
        if event.state == "start":
            since = since if active.total() else event.time_us
            active[fault] += 1
        elif active[fault]:  # its start may have been dropped from a full log
            active[fault] -= 1
            if not active.total():
                spans.append((since, event.time_us))
    return [*spans, (since, result.fabric_time_us)] if active.total() else spans


def _shade_faults(axes: Axes, result: Result) -> list[Key]:
    slot_us = result.fabric_time_us / FAULT_SLOTS
    merged: list[list[float]] = []
    for start, end in fault_spans(result):
        if merged and start <= merged[-1][1] + slot_us / 2:
            merged[-1][1] = max(end, merged[-1][1])
        else:
            merged.append([start, max(end, start + slot_us)])
    bars = [(start, end - start) for start, end in merged]
    height = axes.get_xaxis_transform()
    axes.broken_barh(bars, (0, 1), transform=height, facecolor=TROUBLE, alpha=0.09, zorder=0)
    return [Key("a fault is on", "#f7d9da", "box")] if bars else []


def mark_events(axes: Axes, result: Result) -> list[Key]:
    keys = _shade_faults(axes, result)
    for row, (state, (marker, key)) in enumerate(_PATH_MARKS.items()):
        changes = (e.time_us for e in result.events if e.state == state)
        slots = {int(time * PATH_SLOTS / result.fabric_time_us): time for time in changes}
        if slots:
            axes.plot(
                list(slots.values()),
                np.full(len(slots), 1.02 - 0.04 * (row % 2)),
                marker,
                color=key.colour,
                markersize=5.5,
                clip_on=False,
                transform=axes.get_xaxis_transform(),
            )
            keys.append(key)
    return keys
