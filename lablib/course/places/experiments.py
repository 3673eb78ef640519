"""Lab 00: where the bytes live."""

from typing import Any

from lablib.recordings.experiments import experiment
from streamsan.units import MiB

KINDS = ["pageable", "pinned", "mapped", "device"]


@experiment
def machine_check() -> dict[str, Any]:
    """A round trip through the GPU. The result's source describes the machine."""
    from lablib import gpu

    bytes_ = gpu.buffer("device", MiB)
    gpu.fill(bytes_, 7)
    gpu.verify(bytes_, 7)
    return {"kernel_ran": True}


@experiment(needs=["linux"], fresh=True)
def address_map(size: int) -> list[dict[str, Any]]:
    """The ranges of /proc/self/maps that hold a buffer of each kind, and those between them."""
    from pathlib import Path

    from lablib import gpu

    buffers = [gpu.buffer(kind, size) for kind in KINDS]
    rows: list[dict[str, Any]] = []
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, access = line.split()[:2]
        lo, hi = (int(address, 16) for address in span.split("-"))
        holds = [b.kind for b in buffers if lo <= b.ptr < hi]
        if holds or not rows or rows[-1]["holds"]:
            access = access if holds else ""
            rows.append(
                {"start": hex(lo), "size": 0, "ranges": 0, "access": access, "holds": holds}
            )
        rows[-1]["size"] += hi - lo
        rows[-1]["ranges"] += 1
    return rows


@experiment
def touch(who: str, kind: str) -> dict[str, Any]:
    """The "CPU" or a "kernel" reads a buffer of sevens."""
    import ctypes

    import cupy as cp
    from cuda.bindings import runtime as rt

    from lablib import gpu

    buffer = gpu.buffer(kind, MiB, value=7)
    if who == "CPU":
        return {"read": ctypes.c_ubyte.from_address(buffer.ptr).value}
    total = cp.zeros(1, cp.uint64)
    loaded = gpu.read(buffer, total)
    if (status := gpu.status_name(rt.cudaDeviceSynchronize())) != "cudaSuccess":
        return {"error": status}
    return {"read": int(total[0]) // loaded}
