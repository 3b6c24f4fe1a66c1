"""A user's own tests, in a folder with no configuration at all."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest
import mrc_stack as mrc

pytestmark = pytest.mark.fabric(planes=2)

async def write(fabric):
    sender, _ = await fabric.connect("h0", "h2")
    fabric.fault("blackhole", "p1-spine1")
    source = fabric["h0"].register(bytes(1 << 20))
    target = fabric["h2"].register(bytearray(1 << 20))
    await sender.write(source, target.remote)
    return sender

@pytest.mark.fabric(hosts=8)
async def test_passes(fabric):
    await write(fabric)
    assert [fabric.settings[key] for key in ("hosts", "planes", "wire")] == [8, 2, "memory"]

async def test_fails(fabric):
    assert (await write(fabric)).stats.retransmits == 0

@pytest.mark.fabric(host=8)
async def test_misspelt(fabric):
    pass

class TestTheirOwnFixture:
    @pytest.fixture
    def fabric(self):
        return "cotton"

    def test_is_left_alone(self, fabric):
        assert fabric == "cotton"
"""


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    (folder / "test_mine.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "--mrc-wire", "memory", "--basetemp", folder / "tmp"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120).stdout


def test_the_fixture_marker_and_option_just_work(output):
    assert "2 failed, 2 passed" in output
    assert "unknown key 'host'; did you mean hosts?" in output


def test_a_failure_shows_the_events_and_keeps_its_capture_alone(output):
    assert "blackhole on p1-spine1: start" in output
    assert "h0 to h2 by p1-leaf0 p1-spine1 p1-leaf1 is ASSUMED_BAD" in output
    capture = Path(re.search(r"Capture of headers: (.*)", output)[1])
    assert capture.stat().st_size > 100_000
    assert list(capture.parents[1].glob("mrc?/*.pcapng")) == [capture]
