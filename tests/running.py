"""Short ways to run a scenario, a command or a write."""

import functools
import random
import subprocess
import sys

import pytest

from mrc_stack import InputError
from mrc_stack._report.notebook import with_methods
from mrc_stack._scenario.model import Scenario
from mrc_stack._scenario.run import RunOptions, run_alone

MRC = [sys.executable, "-m", "mrc_stack"]
LARGE = {"hosts": 16, "leaves": 4, "spines": 4}


def refused(words):
    """Expects the flow engine to refuse a run, in these words."""
    return pytest.raises(InputError, match=f"cannot model.*{words}")


def mrc_command(*words, wrap=list, **options):
    return subprocess.run(
        wrap([*MRC, *map(str, words)]), capture_output=True, text=True, timeout=300, **options
    )


def flow(size, src="h0", dst="h2", **keys):
    return {"src": src, "dst": dst, "size": size, **keys}


def fault(kind, target, **keys):
    return {"kind": kind, "target": target, **keys}


async def run(*, pcap=None, snaplen=None, fabric=None, **tables):
    """Runs the scenario that has these keys."""
    options = RunOptions(pcap, snaplen)
    return with_methods(await run_alone(Scenario.read(tables), fabric or {}, options))


@functools.lru_cache(maxsize=1)
def random_bytes(size, seed):
    """Drawing them takes longer than writing them, and many tests in a row want the same."""
    return random.Random(seed).randbytes(size)


class Transfer:
    """Random bytes on one host, and room for them on another."""

    def __init__(self, fabric, size, src="h0", dst="h2", seed=0):
        self.data, self.room = random_bytes(size, seed), bytearray(size)
        self.source = fabric[src].register(self.data)
        self.target = fabric[dst].register(self.room)

    async def write(self, sender, **options):
        return await sender.write(self.source, self.target.remote, **options)

    @property
    def arrived(self):
        return self.room == self.data
