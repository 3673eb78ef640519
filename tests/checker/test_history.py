"""The pending accesses of one allocation, beside a plain list of them all."""

import random

import numpy as np
import pytest

from streamsan.check.history import History
from streamsan.check.model import Access
from streamsan.program.model import Region


@pytest.mark.parametrize(("streams", "size"), [(2, 4), (3, 400), (150, 3), (60, 60)])
def test_the_latest_overlapping_access_of_each_stream_is_found(streams, size):
    rng, history = random.Random(0), History()
    over, added, lines = np.full(streams, -1, np.int32), {}, {}
    for call in range(600):
        lo = rng.randrange(size)
        access = Access(call, "writes", Region(0, lo, rng.randint(lo + 1, size)))
        before = np.maximum(over, [rng.choice([-1, rng.randint(-1, call)]) for _ in over])
        latest = {
            stream: earlier
            for stream, accesses in added.items()
            for earlier in accesses
            if earlier.buffer.overlaps(access.buffer)
        }
        expected = [earlier for stream, earlier in latest.items() if earlier.call > before[stream]]
        assert history.unordered(access, before, every_stream=True) == [
            (earlier, lines[earlier]) for earlier in expected
        ]

        thinned = history.unordered(access, before, every_stream=False)
        first_of_line = {lines[earlier]: earlier for earlier in reversed(expected)}
        assert {line: earlier for earlier, line in reversed(thinned)} == first_of_line

        stream, lines[access] = rng.randrange(streams), rng.randrange(3)
        history.add(access, stream, lines[access], over)
        added.setdefault(stream, []).append(access)
        if rng.random() < 0.01:
            over[stream] = call
