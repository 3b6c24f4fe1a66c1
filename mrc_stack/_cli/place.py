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
NameOption = Annotated[
    str | None,
    typer.Option("--name", metavar="LAB", help="Which lab, where several are up."),
]


def _fault_keys(text: str) -> dict[str, str]:
    (kind, target), *rest = (split_assignment("--fault", part) for part in text.split(","))
    return dict(rest) | {"kind": kind, "target": target}


def run_job(
    job: Callable[..., Awaitable[T]],
    overrides: Overrides,
    faults: Sequence[str] | None = None,
    *,
    on_row: Callable[[Any], None] | None = None,
    lab_name: str | None = None,
    **arguments: Any,
) -> T:
    """Calls `job(fabric, **arguments)` on a fabric of its own.

    With `on_row`, the job also gets `report`, an async function that hands it a row. Arguments,
    rows and the result are plain JSON data.
    """
    import trio

    from mrc_stack._fabric import open_fabric

    async def report(row: Any) -> None:
        assert on_row
        on_row(row)
        await trio.lowlevel.checkpoint()

    if on_row:
        arguments["report"] = report

    async def alone() -> T:
        async with open_fabric(**overrides) as fabric:
            for text in faults or ():
                fabric.fault(**_fault_keys(text))
            errors.print("On a fabric of its own.")
            return await job(fabric, **arguments)

    return trio.run(alone)
