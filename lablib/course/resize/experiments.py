"""Lab 06: resize by copy, and growth in place."""

from typing import Any

from lablib.recordings.experiments import experiment
from streamsan.units import MiB


def _append_all(vector: Any, next_size: Any, item: int, items: int) -> dict[str, Any]:
    """Appends items one by one, growing as `next_size` says, and checks them all at the end."""
    from cuda.bindings import runtime as rt

    from lablib import gpu

    growths, copied = [], 0
    for count in range(1, items + 1):
        if count * item > vector.size:
            old_ptr, old_size, start = vector.ptr, vector.size, gpu.clock()
            vector.grow(min(max(next_size(vector.size), count * item), items * item))
            elapsed = round(gpu.clock() - start, 4)
            moved = old_size if vector.ptr != old_ptr else 0
            copied += moved
            growths.append([count * item, vector.size, vector.size + moved, elapsed])
        gpu.check(rt.cudaMemset(vector.ptr + (count - 1) * item, count, item))
        gpu.wait_for_gpu()
    firsts = gpu.device_array(vector.ptr, items * item)[::item].get()
    assert firsts.tolist() == list(range(1, items + 1)), "growing lost some of the contents"
    peak = vector.peak
    vector.close()
    return {"copied_size": copied, "peak_size": peak, "growths": growths}


def _median_run(make_vector: Any, next_size: Any) -> dict[str, Any]:
    """Fills 192 MiB in 2 MiB items. `growths` rows are [needed, held, held meanwhile, ms]."""
    from lablib import gpu

    runs = [_append_all(make_vector(), next_size, 2 * MiB, 96) for _ in gpu.progress(range(4))][1:]
    for run in runs:
        run["total_ms"] = round(sum(growth[-1] for growth in run["growths"]), 4)
    return sorted(runs, key=lambda run: run["total_ms"])[1]


@experiment
def grow_by_copy(step: int = 0, factor: float = 1) -> dict[str, Any]:
    """When full, the buffer becomes `factor` times as large, plus `step` bytes."""
    from lablib.gpu.growing import ByCopy

    return _median_run(ByCopy, lambda size: int(size * factor) + step)


@experiment(needs=["vmm"])
def grow_in_place(step: int = 16 * MiB) -> dict[str, Any]:
    from lablib.gpu.growing import InPlace

    return _median_run(lambda: InPlace(192 * MiB), lambda size: size + step)


@experiment(needs=["vmm"])
def add_to(size: int, extra: int = 16 * MiB) -> dict[str, Any]:
    """The time to add `extra` bytes to a full buffer of `size`, both ways."""
    from cuda.bindings import runtime as rt

    from lablib import gpu
    from lablib.gpu.growing import ByCopy, InPlace
    from lablib.gpu.memory import require_room

    require_room(2 * size + size // 8, on_device=True)

    def timed(vector: Any) -> float:
        vector.grow(size)
        gpu.check(rt.cudaMemset(vector.ptr, 7, size))
        gpu.wait_for_gpu()
        start = gpu.clock()
        vector.grow(size + extra)
        elapsed = gpu.clock() - start
        gpu.check(rt.cudaMemset(vector.ptr + size, 7, extra))
        gpu.verify(gpu.Buffer("device", vector.ptr, size + extra, lambda: None), 7)
        vector.close()
        return round(elapsed, 4)

    pairs = [(timed(ByCopy()), timed(InPlace(size + extra))) for _ in gpu.progress(range(10))][1:]
    by_copy, in_place = zip(*pairs, strict=True)
    return {"size": size, "extra_size": extra, "by_copy_ms": by_copy, "in_place_ms": in_place}
