"""cuFFT's plans. Each has a work area, which every transform with that plan writes.

CuPy 14.2 caches plans for each thread, whatever the stream. From 14.3 each stream has its own.
"""

import math
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np

from streamsan.program.calls import Memory
from streamsan.trace.cupy import state
from streamsan.trace.cupy.arrays import ndarray
from streamsan.trace.cupy.memory import MemoryPointer
from streamsan.trace.cupy.state import Unfollowed
from streamsan.trace.memory import Use, span

_SLOTS = 4096
_CONVOLUTIONS = ("convolve", "correlate", "polymul", "poly")
_KINDS = {"rfft": "R2C", "ihfft": "R2C", "irfft": "C2R", "hfft": "C2R"}


class Plan:
    def __init__(self, name: str = "") -> None:
        self.work_area = ndarray(1, np.uint8)
        self.work_area._use.block.name = name

    def uses(self) -> list[Use]:
        return [self.work_area._use]

    def __enter__(self) -> Self:
        state.now.thread.plan = self
        return self

    def __exit__(self, *error: object) -> None:
        state.now.thread.plan = None


class PlanCache:
    """A call whose plans are not known may use any that is cached, now or later.

    It writes all of `_any`, and from then on each plan that is known has one byte of that.
    """

    def __init__(self) -> None:
        self.plans: dict[Hashable, Plan] = {}
        self._size = 16
        self._any: Use | None = None
        self._slots: dict[Hashable, int] = {}

    def work_areas(self, keys: list[Hashable]) -> list[Use]:
        if not self._size:
            return []
        uses = []
        for key in keys:
            plan = self.plans.pop(key, None) or Plan("the work area of a cached cuFFT plan")
            self.plans[key] = plan  # The latest comes last.
            uses += plan.uses()
            if self._any:
                slot = self._slots.setdefault(key, len(self._slots) % _SLOTS)
                uses.append(span(self._any.block, slot, 1))
        self._trim(max(self._size, len(keys)))
        return uses

    def any_work_area(self) -> list[Use]:
        if not self._size:
            return []
        if self._any is None:
            name = "the work area of a cuFFT plan that may be cached"
            self._any = span(state.now.log.allocate(Memory.DEVICE, _SLOTS, name=name))
        return [self._any, *(plan.work_area._use for plan in self.plans.values())]

    def get_size(self) -> int:
        return self._size

    def set_size(self, size: int) -> None:
        self._size = size
        self._trim(size)

    def _trim(self, size: int) -> None:
        while self._size >= 0 and len(self.plans) > size:
            del self.plans[next(iter(self.plans))]

    def clear(self) -> None:
        self.plans.clear()

    def show_info(self) -> None:
        print("A stand-in for cuFFT's plan cache, with no GPU")

    def __getattr__(self, name: str) -> Any:
        return getattr(Unfollowed("PlanCache"), name)


def get_plan_cache() -> PlanCache:
    thread = state.now.thread
    if not hasattr(thread, "plans"):
        thread.plans = PlanCache()
    return thread.plans  # type: ignore[no-any-return]


def get_fft_plan(a: Any, shape: Any = None, axes: Any = None, value_type: str = "C2C") -> Plan:
    if has_callbacks():
        state.now.log.not_followed("A plan that keeps its callbacks is not followed.")
    keys, cached = _keys(value_type, a, shape, axes), get_plan_cache().plans
    return (len(keys) == 1 and cached.get(keys[0])) or Plan("the plan's work area")


@contextmanager
def set_cufft_callbacks(*args: Any, **options: Any) -> Iterator[None]:
    """The user's code runs in each transform, and may write all the memory that it is given."""
    thread, log = state.now.thread, state.now.log
    pointers = [value.data if isinstance(value, ndarray) else value for value in options.values()]
    before = getattr(thread, "callbacks", None)
    thread.callbacks = [log.pointer(p.ptr) for p in pointers if isinstance(p, MemoryPointer)]
    for block, region in thread.callbacks:
        words = block.bytes()[region.lo : region.hi][: len(region) // 8 * 8].view(np.uint64)
        if any(map(log.host.find, np.unique(words[words < 1 << 57]).tolist())):
            log.not_followed("The pointers that a callback loads from memory are not followed.")
    try:
        yield
    finally:
        thread.callbacks = before


def has_callbacks() -> bool:
    return getattr(state.now.thread, "callbacks", None) is not None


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
    return _chosen(keys)


def any_work_area() -> list[Use]:
    """Those that a call may use if the shapes of its transforms are not known."""
    return _chosen(None)


def _chosen(keys: list[Hashable] | None) -> list[Use]:
    thread, cache = state.now.thread, get_plan_cache()
    if plan := getattr(thread, "plan", None):
        areas = plan.uses()
    else:
        areas = cache.any_work_area() if keys is None else cache.work_areas(keys)
    return [*areas, *(getattr(thread, "callbacks", None) or ())]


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


CONFIG: dict[str, Any] = {
    "set_cufft_callbacks": set_cufft_callbacks,
    "get_plan_cache": get_plan_cache,
    "clear_plan_cache": lambda: get_plan_cache().clear(),
    "show_plan_cache_info": lambda: get_plan_cache().show_info(),
}
