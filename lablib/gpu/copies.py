"""Copies between buffers, and the up- or download that several labs time."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import runtime as rt

from lablib.errors import BadValue
from lablib.gpu.kernels import as_stream, require_buffer, verify
from lablib.gpu.memory import Buffer, buffer
from lablib.gpu.status import check


def copy(target: Buffer, source: Buffer, stream: Any = None, blocking: bool = False) -> None:
    """`cudaMemcpyAsync`, or `cudaMemcpy` if `blocking`, of all of `source`."""
    if require_buffer(target).size < require_buffer(source).size:
        raise BadValue(
            f"The copy's destination has {target.size:,} bytes and its source {source.size:,}.",
            "Make the destination at least as large.",
        )
    arguments = target.ptr, source.ptr, source.size, rt.cudaMemcpyKind.cudaMemcpyDefault
    if blocking:
        check(rt.cudaMemcpy(*arguments))
    else:
        check(rt.cudaMemcpyAsync(*arguments, as_stream(stream).ptr))


def transfer(
    kind: str, direction: str, size: int, stream: Any = None, blocking: bool = False
) -> tuple[Callable[[], None], Callable[[], None]]:
    """An "upload" from or a "download" to a kind of memory, and a check that the bytes arrived."""
    if direction not in ("upload", "download"):
        raise BadValue(f"{direction!r} is not a direction.", "Use upload or download.")
    ends = (kind, "device") if direction == "upload" else ("device", kind)
    source, target = buffer(ends[0], size, value=7), buffer(ends[1], size)
    return lambda: copy(target, source, stream, blocking), lambda: verify(target, 7)
