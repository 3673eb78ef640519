"""The functions of `cupy`, `cupy.linalg`, `cupy.fft`, `cupy.random`, `cupy.testing` and `cupyx`."""

import inspect
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any

import numpy as np

from streamsan.program.calls import Memory
from streamsan.trace.cupy import arrays, memory, names, plans, skipping, state
from streamsan.trace.cupy.arrays import Kept, asarray, compute, copy_on_device, elementwise, ndarray
from streamsan.trace.cupy.memory import alloc_pinned_memory
from streamsan.trace.cupy.state import named
from streamsan.trace.memory import Array, Use, elements, span
from streamsan.trace.unknown_calls import tested

Function = Callable[..., Any]
_STATES = 4096


def kernel(name: str, function: Function, kept: Kept | None = None) -> Function:
    """The stand-in for a function that computes on the GPU what NumPy's does."""
    short = name.rpartition(".")[2]
    changes_first, always_waits = name in names.IN_PLACE, short in names.WAITING
    defaults = {"mode": "wrap"} if short in ("take", "put") else {}
    is_plain, has_plans = short in names.NO_WORKSPACE, plans.has_plans(short)
    computed = function if short in names.KEEP_ORDER else partial(_in_c_order, function)

    def call(*args: Any, **kwargs: Any) -> Any:
        if (skipped := skipping.first_result(args, kwargs)) is not None:
            return skipped(*args, **kwargs)
        place = _place_of_out(function)
        if len(args) > place:
            keywords = list(inspect.signature(function).parameters)[place:]
            args, kwargs = args[:place], dict(zip(keywords, args[place:], strict=False)) | kwargs
        out = args[0] if changes_first else kwargs.get("out")
        if out is not None and not isinstance(out, ndarray):
            raise TypeError(f"Unsupported type {type(out)}")
        if short not in names.TAKE_NUMPY and any(map(_is_on_host, (*args, *kwargs.values()))):
            state.now.log.not_followed(f"{name} is given a NumPy array, which CuPy may refuse.")
        if short in names.UPLOAD_NUMPY:
            args = tuple(map(_on_device, args))
            kwargs = {keyword: _on_device(value) for keyword, value in kwargs.items()}
        waits = always_waits or names.waits_now(short, args, kwargs)
        if name.startswith(("cupy.linalg.", "cupy.random.")) or short in names.BY_CUBLAS:
            arrays.refuse_library_in_capture()
        first_call = len(state.now.log.calls)
        targets, options = [] if out is None else [out], defaults | kwargs
        keeps = (lambda count: plans.work_areas(short, args, kwargs)) if has_plans else kept
        opaque = has_plans and plans.has_callbacks()
        result = compute(
            computed, args, options, targets, waits, is_plain=is_plain, kept=keeps, opaque=opaque
        )
        if short in ("ravel", "reshape") and args and isinstance(args[0], ndarray):
            state.now.log.note_reshaped(args[0]._use.block, first_call)
        if short in names.WAITING_LAST:
            arrays.wait_for_a_count(result if isinstance(result, tuple) else [result])
        return None if changes_first else result

    return named(name, call)


def _in_c_order(function: Function, *args: Any, **kwargs: Any) -> Any:
    """NumPy's new arrays often follow their inputs' order, and CuPy's do not."""
    result = function(*args, **kwargs)
    is_new = isinstance(result, np.ndarray) and result.flags.owndata and "out" not in kwargs
    return np.asarray(result, order="C") if is_new and "order" not in kwargs else result


def _ravel(a: Any, order: Any = "C") -> Any:
    """CuPy gives a view wherever `reshape` would."""
    return np.ravel(a, order) if order != "C" else np.reshape(a, -1)


def _meshgrid(*vectors: Any, **options: Any) -> Any:
    return list(vectors) if len(vectors) == 1 else np.meshgrid(*vectors, **options)


def _is_on_host(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_on_host, value))
    return isinstance(value, np.ndarray) and value.ndim > 0


def _on_device(value: Any) -> Any:
    return asarray(value) if isinstance(value, np.ndarray) and value.ndim else value


def _index_of(function: Function) -> Function:
    """Unlike NumPy's, CuPy's `argmax` and `argmin` take a dtype."""

    def index(
        a: Any, axis: Any = None, out: Any = None, dtype: Any = None, keepdims: Any = False
    ) -> Any:
        return np.asarray(function(a, axis, out, keepdims=keepdims), dtype)

    return index


@cache
def _place_of_out(function: Function) -> int:
    with suppress(ValueError, TypeError):
        parameters = inspect.signature(function).parameters.values()
        return [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD].index("out")
    return 1 << 30


class ufunc:
    def __init__(self, function: np.ufunc) -> None:
        self._function, self.nin, self.nout = function, function.nin, function.nout
        self.name = self.__name__ = function.__name__

        def call(*args: Any, **kwargs: Any) -> Any:
            if (skipped := skipping.first_result(args, kwargs)) is not None:
                return skipped(*args, **kwargs)
            return elementwise(function, *args, **kwargs)

        self._call = named(f"cupy.{self.name}", call)
        for method in ("reduce", "accumulate", "reduceat", "outer"):
            setattr(self, method, kernel(f"cupy.{self.name}.{method}", getattr(function, method)))

    __call__ = property(operator.attrgetter("_call"))

    def __repr__(self) -> str:
        return f"<ufunc 'cupy_{self.name}'>"

    def at(self, a: ndarray, indices: Any, *b: Any) -> None:
        a._scatter(self._function.at, indices, *b)


def _on_host(name: str, function: Function, download: bool) -> Function:
    """A function that NumPy does, after a download or with no need of the values."""

    def host(value: Any) -> Any:
        if isinstance(value, ndarray):
            return value.get() if download else value._values
        if type(value) in (list, tuple):
            return type(value)(map(host, value))
        if download:
            state.now.log.cpu_read(value)
        return value

    return named(name, lambda *a, **k: function(*host(a), **{n: host(v) for n, v in k.items()}))


def _uploaded(name: str, function: Function) -> Function:
    """A function that NumPy does before an upload."""
    on_host = _on_host(name, function, download=True)

    def call(*args: Any, **kwargs: Any) -> Any:
        result = on_host(*args, **kwargs)
        if not isinstance(result, np.ndarray):
            state.now.log.stop(f"This result of {name} is not followed.")
        return asarray(result)

    return named(name, call)


def asnumpy(a: Any, stream: Any = None, order: Any = "C", out: Any = None, **blocking: bool) -> Any:
    if isinstance(a := ndarray._shared(a), ndarray | skipping.Result):
        return a.get(stream, order, out, **blocking)
    host = np.asarray(a, order=order)
    if out is not None or not (isinstance(a, np.ndarray) and np.may_share_memory(host, a)):
        state.now.log.cpu_read(a)
    if out is None:
        return host
    out[...] = host
    state.now.log.cpu_write(out)
    return out


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    if not isinstance(dst, ndarray):
        raise TypeError(f"Unsupported type {type(dst)}")
    if isinstance(src, np.ndarray):
        if src.size != 1:
            raise ValueError("non-scalar numpy.ndarray cannot be used for copyto")
        state.now.log.cpu_read(src)
        src = src.reshape(())[()]
    on_device = isinstance(src, ndarray)
    np.copyto(np.empty(0, dst.dtype), np.empty(0, src.dtype) if on_device else src, casting)
    if where is not None:
        compute(np.copyto, (dst, src, casting, where), targets=[dst])
    elif on_device and dst.shape == src.shape:
        one, other = dst.flags, src.flags
        alike = (one.c_contiguous and other.c_contiguous) or (one.fnc and other.fnc)
        copy_on_device(dst, src, alike)
    else:
        copy_on_device(dst, src)


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """CuPy copies slices. That is imitated for a vector, and a kernel stands for the rest."""
    if not (isinstance(a, ndarray) and a.ndim == 1 and isinstance(shift, int) and axis is None):
        return kernel("cupy.roll", np.roll)(a, shift, axis)
    result, cut = ndarray(a.shape, a.dtype), shift % (a.size or 1)
    result[cut:] = a[: a.size - cut]
    copy_on_device(result[:cut], a[a.size - cut :])
    return result


def empty(shape: Any, dtype: Any = float, order: Any = "C") -> ndarray:
    return ndarray(shape, dtype, order=order)


def zeros(shape: Any, dtype: Any = float, order: Any = "C") -> ndarray:
    (array := ndarray(shape, dtype, order=order)).fill(0)
    return array


def ones(shape: Any, dtype: Any = float, order: Any = "C") -> ndarray:
    (array := ndarray(shape, dtype, order=order)).fill(1)
    return array


def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> ndarray:
    if dtype is None:
        dtype = getattr(fill_value, "dtype", None) or np.array(fill_value).dtype
    copyto(array := ndarray(shape, dtype, order=order), fill_value, "unsafe")
    return array


def empty_pinned(shape: Any, dtype: Any = float, order: Any = "C") -> Array:
    memory: Any = alloc_pinned_memory(np.broadcast_to(0, shape).size * np.dtype(dtype).itemsize)
    array: Array = np.ndarray(shape, dtype, memory, order=order)
    block = memory.mem._block
    if memory.ptr == block.address:
        block.layout = block.layout or elements(block, 0, array).region.layout
    return array


def zeros_pinned(shape: Any, dtype: Any = float, order: Any = "C") -> Array:
    array = empty_pinned(shape, dtype, order)
    if use := state.now.log.use_of(array):
        use.block.fill(use.region.lo, use.region.hi, 0)
        state.now.log.library_write(use)
    return array


def _like(name: str, make: Function, values: int = 0) -> Function:
    """It takes the shape of an array, and reads none of it."""

    def like(
        a: Any, dtype: Any = None, order: Any = "K", subok: Any = None, shape: Any = None
    ) -> Any:
        order = order if order in "CF" else "CF"[a.flags.fnc]
        return a.shape if shape is None else shape, a.dtype if dtype is None else dtype, order

    def call(a: Any, *args: Any, **kwargs: Any) -> Any:
        value = [kwargs.pop("fill_value")] if "fill_value" in kwargs else args[:values]
        shape, dtype, order = like(a, *args[values:], **kwargs)
        return make(shape, *value, dtype, order)

    return named(name, call)


def _contiguous(name: str, order: str) -> Function:
    return named(name, lambda a, dtype=None: arrays.array(a, dtype, None, order, ndmin=1))


def _fused(function: Function) -> Function:
    """One kernel with no temporaries. Its operations are logged one by one, in the same stream."""

    def kept(result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(map(kept, result))
        is_new = isinstance(result, ndarray) and isinstance(result._memory, memory.Registers)
        return result.copy() if is_new else result

    @wraps(function)
    def fused(*args: Any, **kwargs: Any) -> Any:
        with memory.using_allocator(memory.in_registers):
            result = function(*args, **kwargs)
        return kept(result)

    return fused


def fuse(*args: Any, **kwargs: Any) -> Any:
    return _fused(args[0]) if args and callable(args[0]) else _fused


class _Grid:
    def __init__(self, grid: Any) -> None:
        self._grid = grid

    def __getitem__(self, key: Any) -> Any:
        return compute(operator.getitem, (self._grid, key))


class RandomState:
    """NumPy's generators, so the numbers differ from a GPU's. With no seed they are repeatable."""

    def __init__(self, seed: Any = None, method: Any = None) -> None:
        self._generator: Any = np.random.RandomState(_seed(seed))
        self._states = state.now.log.allocate(Memory.DEVICE, _STATES, name="the generator's state")
        self._drawn = 0

    def _states_for(self, name: str, count: int) -> list[Use]:
        """Each number comes from the next of cuRAND's states, which its kernel then updates."""
        if name in names.FROM_A_SEED:
            return []
        if "norm" in name or name == "randn":  # These come in pairs.
            count = -(-count // 2)
        first, count = self._drawn % _STATES, min(count, _STATES)
        self._drawn += count
        is_one_run = first + count <= _STATES
        return [span(self._states, first, count) if is_one_run else span(self._states)]

    def seed(self, seed: Any = None) -> None:
        self._generator.seed(_seed(seed))

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        function = getattr(self._generator, name)

        def draw(*args: Any, dtype: Any = None, **kwargs: Any) -> Any:
            if args and isinstance(args[-1], type | str | np.dtype):
                args, dtype = args[:-1], args[-1]
            if "out" in kwargs and dtype:
                kwargs["dtype"] = dtype
            result = function(*args, **kwargs)
            return result if dtype is None else np.asarray(result, dtype)

        return kernel(f"cupy.random.{name}", draw, partial(self._states_for, name))


class Generator(RandomState):
    def __init__(self, seed: Any = None) -> None:
        self._generator, self._state = np.random.default_rng(_seed(seed)), ones(1, np.uint8)
        self._state._use.block.name = "the generator's state"

    def _states_for(self, name: str, count: int) -> list[Use]:
        return [self._state._use]


def _seed(seed: Any) -> int:
    return int(len(state.now.log.calls) if seed is None else seed) % 2**32


def get_random_state() -> Any:
    if state.now.random is None:
        state.now.random = RandomState(0)
    return state.now.random


def _random(name: str) -> Function:
    method = {"ranf": "random_sample", "sample": "random_sample"}.get(name, name)
    return named(
        f"cupy.random.{name}", lambda *a, **k: getattr(get_random_state(), method)(*a, **k)
    )


def _table(prefix: str, module: Any, listed: str, make: Function | None = None) -> dict[str, Any]:
    """NumPy's objects, or the stand-ins that `make` gives. What NumPy lacks is not followed."""
    found = {name: getattr(module, name) for name in listed.split() if name in dir(module)}
    return {name: make(f"{prefix}.{name}", each) if make else each for name, each in found.items()}


_OWN: dict[str, Function] = {
    "ravel": _ravel,
    "meshgrid": _meshgrid,
    "argmax": _index_of(np.argmax),
    "argmin": _index_of(np.argmin),
}
"""What computes the functions and methods that differ from NumPy's."""
CUPY: dict[str, Any] = {
    **_table("cupy", np, names.SAME),
    **_table("cupy", np, names.UFUNCS, lambda name, function: ufunc(function)),
    **_table("cupy", np, names.KERNELS, kernel),
    **_table("cupy", np, names.ABOUT_ARRAYS, partial(_on_host, download=False)),
    **_table("cupy", np, names.DOWNLOADING, partial(_on_host, download=True)),
    **_table("cupy", np, names.UPLOADING, _uploaded),
    **_table("cupy", np, "mgrid ogrid r_ c_", lambda name, grid: _Grid(grid)),
    **_table("cupy", np.exceptions, "AxisError ComplexWarning RankWarning TooHardError"),
    **{f.__name__: f for f in (arrays.array, asarray, asnumpy, copyto, fuse, ndarray, ufunc)},
    **{f.__name__: f for f in (empty, zeros, ones, full, roll)},
    **{f"{f.__name__}_like": _like(f"cupy.{f.__name__}_like", f) for f in (empty, zeros, ones)},
    "full_like": _like("cupy.full_like", full, values=1),
    "asanyarray": asarray,
    "ascontiguousarray": _contiguous("cupy.ascontiguousarray", "C"),
    "asfortranarray": _contiguous("cupy.asfortranarray", "F"),
    **{name: kernel(f"cupy.{name}", function) for name, function in _OWN.items()},
    "fromfunction": lambda f, shape, dtype=float, **k: f(*CUPY["indices"](shape, dtype), **k),
    "vectorize": lambda *args, **kwargs: kernel("cupy.vectorize", np.vectorize(*args, **kwargs)),
}
CUPY |= {old: CUPY[new] for old, new in names.ALIASES.items()}
LINALG = _table("cupy.linalg", np.linalg, names.LINALG, kernel)
FFT = _table("cupy.fft", np.fft, names.FFT, kernel)
for _module, _functions in ((np, CUPY), (np.linalg, LINALG), (np.fft, FFT)):
    for _name in _functions.keys() & dir(_module):
        if callable(getattr(_module, _name)):
            arrays.BY_NUMPY_FUNCTION[getattr(_module, _name)] = _functions[_name]
LINALG["LinAlgError"] = np.linalg.LinAlgError

RANDOM: dict[str, Any] = {
    **{name: _random(name) for name in names.RANDOM.split()},
    "RandomState": RandomState,
    "Generator": Generator,
    "default_rng": Generator,
    "get_random_state": get_random_state,
    "set_random_state": lambda rs: setattr(state.now, "random", rs),
}
CUPYX = {
    "empty_pinned": named("cupyx.empty_pinned", empty_pinned),
    "zeros_pinned": named("cupyx.zeros_pinned", zeros_pinned),
    "empty_like_pinned": _like("cupyx.empty_like_pinned", empty_pinned),
    "zeros_like_pinned": _like("cupyx.zeros_like_pinned", zeros_pinned),
    "rsqrt": kernel("cupyx.rsqrt", lambda x: 1 / np.sqrt(x)),
    "scatter_add": CUPY["add"].at,
    "scatter_max": CUPY["maximum"].at,
    "scatter_min": CUPY["minimum"].at,
}


def assertion(name: str) -> Function:
    """`numpy.testing` is slow to import, so it is loaded at the first call."""
    test = _on_host(name, lambda *a, **k: getattr(np.testing, name)(*a, **k), True)
    return named(f"cupy.testing.{name}", lambda *a, **k: tested(test, *a, **k))


for _name in names.METHODS.split():
    _method = _OWN.get(_name) or getattr(np.ndarray, _name, None) or getattr(np, _name)
    setattr(ndarray, _name, kernel(f"ndarray.{_name}", _method))
for _name, _ufunc in {"add": "add", "max": "maximum", "min": "minimum"}.items():
    setattr(ndarray, f"scatter_{_name}", lambda *args, at=CUPY[_ufunc].at: at(*args))
