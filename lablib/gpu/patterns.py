"""A file whose every byte can be checked after it has been loaded."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np

from lablib.errors import ExperimentFailed
from lablib.gpu.memory import scratch_file
from lablib.gpu.timing import time_call

# 251 is prime, so a chunk that lands in the wrong place does not match.
_PERIOD = 251


def _block() -> Any:
    return np.tile(np.arange(_PERIOD, dtype=np.uint8), 1 << 16)


@contextmanager
def pattern_file(size: int) -> Iterator[str]:
    """The path, on Linux, of a nameless file that is in the page cache."""
    block = _block()
    with scratch_file(size, value=None) as file:
        for lo in range(0, size, len(block)):
            file.write(block[: size - lo].data)
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"


def verify_pattern(loaded: Any) -> None:
    expected = cupy.asarray(_block())
    for lo in range(0, len(loaded), len(expected)):
        part = loaded[lo : lo + len(expected)]
        if not bool((part == expected[: len(part)]).all()):
            raise ExperimentFailed(
                f"The GPU holds other bytes than the file, from about byte {lo:,}.",
                "Check the offsets and the waits of the route.",
            )


def time_load(load: Callable[[], object], out: Any, repeats: int = 5) -> list[float]:
    """Times a function that fills `out` from a pattern file, and checks what it delivers."""
    out.fill(0)
    samples = time_call(load, repeats)["finished_ms"]
    verify_pattern(out)
    return samples
