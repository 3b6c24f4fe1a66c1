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
# With a slowdown the engine runs in the background, while the test waits for something else.
UNWATCHED = """
import pytest
import trio
import mrc_stack as mrc

@pytest.mark.fabric(slowdown=1000)
async def test_waits_for_the_wall(fabric):
    broken = trio.Event()

    def fail():
        broken.set()
        raise mrc.MachineError("the engine broke")

    fabric._clock.after_run.append(fail)
    await broken.wait()
"""


def run_pytest(folder):
    command = [sys.executable, "-m", "pytest", "--mrc-wire", "memory", "--basetemp", folder / "tmp"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120).stdout


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    (folder / "test_mine.py").write_text(TESTS)
    return run_pytest(folder)


def test_the_fixture_marker_and_option_just_work(output):
    assert "2 failed, 2 passed" in output
    assert "unknown key 'host'; did you mean hosts?" in output


def test_a_failure_shows_the_events_and_keeps_its_capture_alone(output):
    assert "blackhole on p1-spine1: start" in output
    assert "h0 to h2 by p1-leaf0 p1-spine1 p1-leaf1 is ASSUMED_BAD" in output
    capture = Path(re.search(r"Capture of headers: (.*)", output)[1])
    assert capture.stat().st_size > 100_000
    assert list(capture.parents[1].glob("mrc?/*.pcapng")) == [capture]


def test_an_engine_that_dies_unwatched_fails_the_test_and_says_why(tmp_path):
    (tmp_path / "test_mine.py").write_text(UNWATCHED)
    output = run_pytest(tmp_path)
    assert "1 failed" in output
    assert "MachineError: the engine broke" in output
