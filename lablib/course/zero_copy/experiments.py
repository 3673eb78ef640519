"""Lab 05: zero-copy is not free."""

from typing import Any

from lablib.recordings.experiments import experiment
from streamsan.units import KiB, MiB

LAUNCHES = [1, 2, 4, 8, 16]


def _checked_time(work: Any, total: Any) -> list[float]:
    """Times `work`, which returns how many ones it has added to `total`, and checks the sum."""
    from lablib import gpu

    samples = gpu.time_call(work, repeats=7)["finished_ms"]
    total.fill(0)
    loaded = work()
    assert int(total[0]) == loaded, "the kernel read other bytes than the buffer holds"
    return samples


@experiment(needs=["mapping"])
def mapped_or_copied(size: int, stride: int = 16) -> list[dict[str, Any]]:
    """Kernels read 16 bytes in every `stride`, in place or after one copy of the whole buffer."""
    import cupy as cp

    from lablib import gpu

    mapped, device = gpu.buffer("mapped", size, value=1), gpu.buffer("device", size)
    total = cp.zeros(1, cp.uint64)

    def timed(launches: int) -> dict[str, Any]:
        def in_place() -> int:
            return sum(gpu.read(mapped, total, stride) for _ in range(launches))

        def copied() -> int:
            gpu.copy(device, mapped)
            return sum(gpu.read(device, total, stride) for _ in range(launches))

        times = {
            "mapped_ms": _checked_time(in_place, total),
            "copied_ms": _checked_time(copied, total),
        }
        return {"size": size, "stride": stride, "launches": launches, **times}

    return [timed(launches) for launches in gpu.progress(LAUNCHES)]


@experiment(needs=["mapping"])
def rereading() -> list[dict[str, Any]]:
    """Eight passes over mapped memory, in one launch and in eight, by the GPU's clock."""
    import cupy as cp

    from lablib import gpu

    total = cp.zeros(1, cp.uint64)

    def timed(size: int) -> dict[str, Any]:
        mapped = gpu.buffer("mapped", size, value=1)
        ways: dict[str, Any] = {
            "one_pass_ms": lambda: gpu.read(mapped, total),
            "eight_launches_ms": lambda: sum(gpu.read(mapped, total) for _ in range(8)),
            "one_launch_ms": lambda: gpu.read(mapped, total, passes=8),
            "without_L1_ms": lambda: gpu.read(mapped, total, passes=8, skip_l1=True),
        }
        total.fill(0)
        loaded = sum(work() for work in ways.values())
        assert int(total[0]) == loaded, "the kernel read other bytes than the buffer holds"
        return {"size": size, **{way: gpu.device_ms(work, repeats=5) for way, work in ways.items()}}

    return [timed(n * MiB) for n in gpu.progress([1, 4, 16, 32, 64, 128])]


@experiment(needs=["mapping"])
def mapped_speed(size: int = 256 * MiB) -> dict[str, Any]:
    """One kernel reads mapped memory once, by the GPU's clock."""
    import cupy as cp

    from lablib import gpu

    mapped, total = gpu.buffer("mapped", size, value=1), cp.zeros(1, cp.uint64)
    samples = gpu.device_ms(lambda: gpu.read(mapped, total), repeats=15)
    assert int(total[0]) == 16 * size, "the kernel read other bytes than the buffer holds"
    return {"size": size, "read_ms": samples}


@experiment(needs=["mapping"])
def small_read_back(size: int = 4 * KiB) -> list[dict[str, Any]]:
    """From launching a kernel until the CPU may read its few bytes of output."""
    from lablib import gpu

    device = gpu.buffer("device", size)

    def timed(kind: str) -> dict[str, Any]:
        host = gpu.buffer(kind, size)

        def launch_and_fetch() -> None:
            gpu.fill(host if kind == "mapped" else device, 5)
            if kind != "mapped":
                gpu.copy(host, device)

        samples = gpu.time_call(launch_and_fetch, repeats=99)["finished_ms"]
        gpu.verify(host, 5)
        return {"memory": kind, "size": size, "ready_ms": samples}

    return [timed(kind) for kind in ("mapped", "pinned", "pageable")]
