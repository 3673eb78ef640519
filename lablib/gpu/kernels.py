"""Launches the lab's kernels. A stream is a `cupy.cuda.Stream`, or None for the default one."""

from functools import cache
from importlib.resources import files
from typing import Any

import cupy
import numpy as np

from lablib.errors import BadType, BadValue, ExperimentFailed
from lablib.gpu.memory import Buffer
from streamsan.units import BUSY_LIMIT_MS, duration_ms

PIECE = 16
"""The bytes that one thread of `read` loads at a time."""

_NAMES = (
    "busy",
    "fill",
    "sample",
    "gate",
    "longest_pause",
    "add_one",
    "count_others",
    "sum_pieces",
)
_BLOCK = 256


@cache
def load() -> dict[str, Any]:
    """Compile and load every kernel at once: loading one later could make the CPU wait."""
    sources = [files(package) / "kernels.cu" for package in ("streamsan.program", "lablib.gpu")]
    module = cupy.RawModule(code="\n".join(source.read_text() for source in sources))
    return {name: module.get_function(name) for name in _NAMES}


@cache
def _resident_blocks() -> int:
    """Enough blocks to keep every multiprocessor full."""
    attributes = cupy.cuda.Device().attributes
    return int(
        attributes["MultiProcessorCount"] * attributes["MaxThreadsPerMultiProcessor"] // _BLOCK
    )


def as_stream(stream: Any) -> Any:
    if stream is None:
        return cupy.cuda.Stream.null
    if not isinstance(stream, cupy.cuda.Stream):
        raise BadType(
            f"A stream must be a cupy.cuda.Stream, not {type(stream).__name__}.",
            "Pass cupy.cuda.Stream(), or None for the default stream.",
        )
    return stream


def launch(name: str, threads: int, *arguments: Any, stream: Any = None) -> None:
    """Python ints go in as 64-bit values, which suits pointers and `size_t`."""
    blocks = min(-(-threads // _BLOCK), _resident_blocks())
    with as_stream(stream):
        load()[name]((blocks,), (1 if threads == 1 else _BLOCK,), arguments)


def require_buffer(buffer: Buffer) -> Buffer:
    if not isinstance(buffer, Buffer):
        raise BadType(
            f"Expected a buffer, not {type(buffer).__name__}.",
            "Make one with gpu.buffer(kind, size).",
        )
    if not buffer.free.alive:
        raise BadValue("The buffer has been freed.", "Make a new one with gpu.buffer(kind, size).")
    return buffer


def _reach(buffer: Buffer) -> int:
    return require_buffer(buffer).device_ptr


def busy(ms: float, stream: Any = None) -> None:
    """Queue a kernel that takes `ms` milliseconds."""
    launch("busy", 1, int(duration_ms(ms, BUSY_LIMIT_MS) * 1e6), stream=stream)


def fill(buffer: Buffer, value: int, stream: Any = None) -> None:
    """Queue a kernel that sets every byte to `value`."""
    fill_at(_reach(buffer), buffer.size, value, stream)


def fill_at(ptr: int, size: int, value: int, stream: Any = None) -> None:
    launch("fill", -(-size // PIECE), ptr, size, np.uint32(value), stream=stream)


def add_one(buffer: Buffer, stream: Any = None) -> None:
    """Queue a kernel that adds one to every byte."""
    launch("add_one", buffer.size, _reach(buffer), buffer.size, stream=stream)


def read(
    buffer: Buffer,
    total: Any,
    stride: int = PIECE,
    passes: int = 1,
    skip_l1: bool = False,
    stream: Any = None,
) -> int:
    """Queue a kernel that adds 16 bytes out of every `stride` to `total`, a CuPy uint64.

    Returns how many bytes it will load.
    """
    ptr = _reach(buffer)
    if stride % PIECE or not PIECE <= stride <= buffer.size:
        raise BadValue(
            f"A stride of {stride} bytes cannot be read.",
            "Use a multiple of 16, no larger than the buffer.",
        )
    count = buffer.size // stride
    arguments = ptr, count, stride // PIECE, passes, int(skip_l1), total
    launch("sum_pieces", max(count, _BLOCK), *arguments, stream=stream)
    return count * PIECE * passes


def verify(buffer: Buffer, value: int) -> None:
    """Wait for the GPU, and fail unless every byte is `value`."""
    ptr = _reach(buffer)
    cupy.cuda.Device().synchronize()
    if buffer.kind == "device":
        count = cupy.zeros(1, cupy.uint64)
        launch("count_others", buffer.size, ptr, buffer.size, np.uint32(value), count)
        right = not int(count[0])
    else:
        right = buffer.host.min() == value == buffer.host.max()
    if not right:
        raise ExperimentFailed(
            f"The {buffer.kind} buffer does not hold {value} throughout, so its timing is void.",
            "Check the copy's pointers and size.",
        )
