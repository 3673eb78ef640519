"""cuFFT's plans. Each has a work area, which every transform with that plan writes.

CuPy 14.2 caches plans for each thread, whatever the stream. From 14.3 each stream has its own.
"""

import math
from collections.abc import Hashable
from typing import Any, Self

import numpy as np

from streamsan.trace.cupy import state
from streamsan.trace.cupy.arrays import ndarray
from streamsan.trace.memory import Use

_CACHED = 16
_CONVOLUTIONS = ("convolve", "correlate", "polymul", "poly")
_KINDS = {"rfft": "R2C", "ihfft": "R2C", "irfft": "C2R", "hfft": "C2R"}


class Plan:
    def __init__(self, name: str = "") -> None:
        self.work_area = ndarray(1, np.uint8)
        self.work_area._use.block.name = name

    def __enter__(self) -> Self:
        state.now.thread.plan = self
        return self

    def __exit__(self, *error: object) -> None:
        state.now.thread.plan = None


def get_fft_plan(a: Any, shape: Any = None, axes: Any = None, value_type: str = "C2C") -> Plan:
    keys = _keys(value_type, a, shape, axes)
    return (len(keys) == 1 and _cache().get(keys[0])) or Plan("the plan's work area")


def has_plans(name: str) -> bool:
    return name in _CONVOLUTIONS or name.rstrip("2n").endswith("fft")


def work_areas(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Use]:
    """Those that a call of this function of `cupy` or `cupy.fft` uses."""
    arrays = [value for value in (*args, *kwargs.values()) if isinstance(value, ndarray)]
    if not arrays or not all(array.size for array in arrays):
        return []
    if name in _CONVOLUTIONS:
        if not any(array.dtype.kind in "fc" for array in arrays):
            return []
        keys: list[Hashable] = [(arrays[0].dtype, (sum(a.size for a in arrays) - 2).bit_length())]
    else:
        default = None if name.endswith("n") else (-2, -1) if name.endswith("2") else -1
        given = dict(zip(("a", "n", "axis"), args, strict=False)) | kwargs
        lengths = given.get("n", given.get("s"))
        axes = given.get("axes", given.get("axis", default))
        keys = _keys(_KINDS.get(name.rstrip("2n"), "C2C"), arrays[0], lengths, axes)
    if plan := getattr(state.now.thread, "plan", None):
        return [plan.work_area._use]
    cache = _cache()
    for key in keys:
        plan = cache.pop(key) if key in cache else Plan("the work area of a cached cuFFT plan")
        cache[key] = plan  # The latest comes last.
    while len(cache) > _CACHED:
        del cache[next(iter(cache))]
    return [cache[key].work_area._use for key in keys]


def _cache() -> dict[Hashable, Plan]:
    plans: dict[Hashable, Plan] = vars(state.now.thread).setdefault("plans", {})
    return plans


def _keys(kind: str, array: Any, lengths: Any, axes: Any) -> list[Hashable]:
    """Several axes have one plan if they are the last two or three, and otherwise one each."""
    shape, lengths = list(array.shape), [] if lengths is None else np.ravel(lengths).tolist()
    axes = range(-len(lengths) or -array.ndim, 0) if axes is None else np.ravel(axes).tolist()
    axes = [axis % array.ndim for axis in axes]
    if kind == "C2R" and axes:
        shape[axes[-1]] = 2 * (shape[axes[-1]] - 1)
    for axis, length in zip(axes, lengths, strict=False):
        shape[axis] = length
    is_single = array.dtype.char in "efF"
    is_one = len(axes) <= 3 and sorted(axes) == list(range(array.ndim - len(axes), array.ndim))
    groups = [sorted(axes)] if is_one else [[axis] for axis in axes]
    return [(kind, is_single, math.prod(shape), *(shape[a] for a in group)) for group in groups]
