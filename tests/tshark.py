"""Runs tshark with the MRC dissector. Set MRC_TSHARK to test with another tshark than PATH's."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

DISSECTOR = Path(__file__).parents[1] / "mrc_stack" / "_wireshark" / "mrc.lua"
NOBODY = 65534


def run(capture, *arguments, home=None):
    """tshark's output. With `home` it uses what is installed there, else the dissector alone."""
    program = shutil.which(os.environ.get("MRC_TSHARK", "tshark"))
    if program is None:
        pytest.skip("tshark is not installed")
    # Wireshark runs no user's Lua for root, so root hands copies of the files to `nobody`.
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as room:
        if home is None:
            script = shutil.copy(DISSECTOR, room)
            zero_checksum = "udp.ignore_ipv6_zero_checksum:TRUE"
            arguments = ("-X", f"lua_script:{script}", "-o", zero_checksum, *arguments)
        else:
            shutil.copytree(home, room, dirs_exist_ok=True)
        copy = shutil.copyfile(capture, Path(room, "capture"))
        for path in [Path(room), *Path(room).rglob("*")]:
            path.chmod(0o755)
        done = subprocess.run(
            [program, "-r", copy, *arguments],
            env={"HOME": room, "PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8"},
            cwd=room,
            capture_output=True,
            text=True,
            timeout=120,
            **user,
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


def wire_fields(capture, names):
    """For each frame, those of the fields that it has, named and written as in wire.json."""

    def value(name, text):
        is_text = name in ("reth.va", "seth.sack_bitmap", "payload.data") or ":" in text
        return text if is_text else int(text, 0)

    rows = fields(capture, *(f"mrc.{name}" for name in names))
    return [
        {name: value(name, row[f"mrc.{name}"]) for name in names if row[f"mrc.{name}"]}
        for row in rows
    ]


def counts(capture, filters):
    """How many frames match each of a dict of display filters, from one reading."""
    table = run(capture, "-q", "-z", ",".join(["io,stat,0", *filters.values()]))
    [row] = [line for line in table.splitlines() if "<>" in line]
    frames = row.split("|")[2::2]  # each is followed by its bytes
    return {name: int(cell) for name, cell in zip(filters, frames, strict=False)}


def plain_fields(capture, display_filter, names):
    """A row of these fields for each matching frame, by tshark as it comes, without our Lua."""
    if not shutil.which("tshark"):
        pytest.skip("tshark is not installed")
    columns = [word for name in names for word in ("-e", name)]
    command = ["tshark", "-n", "-r", capture, "-Y", display_filter, "-T", "fields", *columns]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    return [line.split("\t") for line in done.stdout.splitlines()]
