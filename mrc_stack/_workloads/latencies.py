"""Percentiles of many latencies, in memory that does not grow with their number."""

import math
from collections import Counter

SIGNIFICANT_BITS = 12


class Latencies:
    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self.longest = 0

    def add(self, ps: int) -> None:
        shift = max(ps.bit_length() - SIGNIFICANT_BITS, 0)
        self._counts[ps >> shift << shift] += 1
        self.longest = max(self.longest, ps)

    def percentile(self, percent: float) -> int:
        """By nearest rank, to within 0.05%; 0 if there is none."""
        left = math.ceil(self._counts.total() * percent / 100)
        for ps in sorted(self._counts):
            if (left := left - self._counts[ps]) <= 0:
                return ps
        return 0
