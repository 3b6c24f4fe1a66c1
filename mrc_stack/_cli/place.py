"""Where a command's job runs."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, TypeVar

import typer

from mrc_stack._cli.options import Overrides, split_assignment
from mrc_stack._cli.output import errors

T = TypeVar("T")

FaultOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KIND=TARGET",
        help="Break something first, as in blackhole=p3-spine1 or loss=h0:p2-leaf0,rate=20%.",
        rich_help_panel="Fabric",
    ),
]


def _fault_keys(text: str) -> dict[str, str]:
    (kind, target), *rest = (split_assignment("--fault", part) for part in text.split(","))
    return dict(rest) | {"kind": kind, "target": target}


def run_job(
    job: Callable[..., Awaitable[T]],
    overrides: Overrides,
    faults: Sequence[str] | None = None,
    **arguments: Any,
) -> T:
    """Calls `job(fabric, **arguments)` on a fabric of its own."""
    import trio

    from mrc_stack._fabric import open_fabric

    async def alone() -> T:
        async with open_fabric(**overrides) as fabric:
            for text in faults or ():
                fabric.fault(**_fault_keys(text))
            result = await job(fabric, **arguments)
            errors.print("On a fabric of its own.")
            return result

    return trio.run(alone)
