"""Repeated timings, summed up as a median and the middle half."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from streamsan.units import format_ms


class Spread(NamedTuple):
    low: float
    median: float
    high: float


def spread(samples: Sequence[float]) -> Spread:
    """The quartiles."""
    if len(samples) == 1:
        return Spread(samples[0], samples[0], samples[0])
    return Spread(*statistics.quantiles(samples, n=4, method="inclusive"))


def format_spread(samples_ms: Sequence[float]) -> str:
    low, median, high = map(format_ms, spread(samples_ms))
    if low == high:
        return median
    if low.split()[1] == high.split()[1]:
        low = low.split()[0]
    return f"{median} (middle half {low} to {high})"
