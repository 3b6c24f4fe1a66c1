"""Runs tshark with the MRC dissector. Set MRC_TSHARK to test with another tshark than PATH's."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

DISSECTOR = Path(__file__).parents[1] / "mrc_stack" / "_wireshark" / "mrc.lua"


def run(capture, *arguments, home=None):
    """tshark's output. With `home` it uses what is installed there, else the dissector alone."""
    program = shutil.which(os.environ.get("MRC_TSHARK", "tshark"))
    if program is None:
        pytest.skip("tshark is not installed")
    if home is None:
        arguments = (
            *("-X", f"lua_script:{DISSECTOR}", "-o", "udp.ignore_ipv6_zero_checksum:TRUE"),
            *arguments,
        )
    with tempfile.TemporaryDirectory() as empty:
        done = subprocess.run(
            [program, "-r", str(capture), *arguments],
            env={"HOME": str(home or empty), "PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"},
            capture_output=True,
            text=True,
            timeout=120,
        )
    assert done.returncode == 0, done.stderr
    assert "Lua" not in done.stderr, done.stderr
    return done.stdout


def fields(capture, *names, where="", options=()):
    """A dict of the named fields, as text, for each frame that matches the display filter."""
    wanted = list(dict.fromkeys([*names, "_ws.lua.error"]))
    selection = [word for name in wanted for word in ("-e", name)]
    lines = run(capture, "-Y", where, "-T", "fields", *selection, *options).splitlines()
    rows = [dict(zip(wanted, line.split("\t"), strict=True)) for line in lines]
    assert not any(row.pop("_ws.lua.error") for row in rows), "the dissector raised an error"
    return rows


def count(capture, where, options=()):
    """How many frames match a display filter."""
    return len(fields(capture, "frame.number", where=where, options=options))
