"""The `mrc` command. Each module here holds a command or two, and imports what it needs late."""

import sys

import typer

from mrc_stack._cli import wireshark
from mrc_stack._cli.doctor import doctor
from mrc_stack._cli.explain import explain
from mrc_stack._cli.output import errors
from mrc_stack._cli.plan import plan
from mrc_stack._errors import MrcError

app = typer.Typer(
    name="mrc",
    help="Learn, test and debug MRC on a fabric of network namespaces.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

app.command()(plan)
app.command()(doctor)
app.command()(explain)
app.add_typer(wireshark.app, name="wireshark")


@app.callback()
def _root() -> None:
    """Keeps `mrc` a group of commands."""


def main() -> None:
    """Runs the command line, and turns each of our errors into one message and an exit status."""
    try:
        app(prog_name="mrc")
    except MrcError as error:
        errors.print(f"mrc: {error}", soft_wrap=True)
        sys.exit(error.exit_status)
