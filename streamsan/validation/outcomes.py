"""Runs random programs on a real library, with delays put in. Needs a GPU.

`python -m streamsan.validation.outcomes FILE [SEED ...] [--library torch]` writes their outcomes.
"""

import hashlib
import random
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from streamsan.validation.libraries import Library
from streamsan.validation.random_cupy import random_cupy
from streamsan.validation.random_torch import random_torch
from streamsan.validation.real import serve
from streamsan.validation.writer import Source

WRITERS = {"cupy": random_cupy, "torch": random_torch}
PROGRAMS = 300
DELAY_MS = 2
MIXED_TRIALS = 2


def digest(program: Source) -> str:
    return hashlib.sha256(program.source.encode()).hexdigest()[:12]


def placements(program: Source) -> list[list[int]]:
    """Delay nothing, then each piece of work alone, then each stream, then a random mixture."""
    places, rng = program.places, random.Random(0)
    streams = [[p for p in places if places[p] == name] for name in sorted(set(places.values()))]
    mixed = [[p for p in places if rng.random() < 0.4] for _ in range(MIXED_TRIALS)]
    return [[], *([place] for place in places), *streams, *mixed]


def record(library: Library, *seeds: int) -> Iterator[dict[str, Any]]:
    """For each program, the values that it gave, and how often."""

    def delay(chosen: list[int], place: int, stream: Any) -> None:
        if place in chosen:
            library.occupy(stream, DELAY_MS)

    for seed in seeds or range(PROGRAMS):
        program = WRITERS[library.name](seed)
        row = {"seed": seed, "source": digest(program)}
        scope: dict[str, Any] = {}
        exec(program.source, scope)
        try:
            values = [tuple(scope["program"](partial(delay, p))) for p in placements(program)]
        except Exception as error:
            yield {**row, "error": repr(error)[:300]}
        else:
            yield {**row, "outcomes": list(Counter(values).items())}
        library.synchronize()
        library.empty_pool()


if __name__ == "__main__":
    serve(record)
