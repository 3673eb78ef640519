"""`cupy.ndarray`: its kernels, its indexing, and its copies to and from the host."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np

from streamsan.program.calls import Memory
from streamsan.trace import leftovers, unknowns
from streamsan.trace.cupy import state
from streamsan.trace.cupy.exchange import Exchanged
from streamsan.trace.cupy.memory import (
    BaseMemory,
    MemoryPointer,
    refuse_in_capture,
    staging_buffer,
    workspace,
)
from streamsan.trace.cupy.state import Unfollowed, named
from streamsan.trace.cupy.streams import Device, number_of
from streamsan.trace.host import read_all
from streamsan.trace.memory import Array, Use, address_of, elements, owner_of, picked
from streamsan.trace.snapshots import unwritten

SCALARS = (int, float, complex, np.generic)
BY_NUMPY_FUNCTION: dict[Any, Any] = {}
"""What NumPy's functions turn into when they are given a device array."""

Kept = Callable[[int], list[Use]]
"""Gives what a library keeps between calls and a call writes, from the size of its result."""

_IMPLICITLY: Any = 1
"""A true value that is not `True`: the user did not ask for the wait."""
_SEQUENCES = (tuple, list)
_MOST_PICKED = 1 << 18
_PRODUCTS = {np.matmul, np.dot, np.ndarray.dot}


class ndarray(Exchanged):
    __slots__ = ("__weakref__", "_memory", "_use", "_values", "base")
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]
    device = Device(0)

    _memory: BaseMemory
    _use: Use
    _values: Array
    base: ndarray | None
    # The tables at the end of this module add these.
    dtype: np.dtype[Any]
    size: int
    ndim: int
    strides: tuple[int, ...]
    flags: Any
    copy: Callable[..., ndarray]
    astype: Callable[..., ndarray]

    def __init__(
        self,
        shape: Any,
        dtype: Any = float,
        memptr: MemoryPointer | None = None,
        strides: Any = None,
        order: Any = "C",
    ) -> None:
        dtype, shape = _supported(np.dtype(dtype)), read_all(shape)
        if memptr is None:
            memptr = state.now.allocator(np.broadcast_to(0, shape).size * dtype.itemsize)
        block, offset = memptr.mem._block, memptr.mem._offset + memptr._offset
        self._values = np.ndarray(shape, dtype, block.bytes(), offset, strides, order)
        self._memory, self._use, self.base = memptr.mem, elements(block, offset, self._values), None

    def _traced(self) -> Use:
        return self._use

    def _view(self, values: Array) -> ndarray:
        view = ndarray.__new__(ndarray)
        offset = self._offset + address_of(values) - address_of(self._values)
        view._values, view._memory = values, self._memory
        view._use = elements(self._use.block, offset, values)
        view.base = self if self.base is None else self.base
        return view

    @property
    def _offset(self) -> int:
        return self._use.region.layout.offset  # type: ignore[union-attr]

    @property
    def data(self) -> MemoryPointer:
        return MemoryPointer(self._memory, self._offset - self._memory._offset)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._values.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        values = self._values.reshape(shape)
        if values.size and not np.may_share_memory(values, self._values):
            raise AttributeError("incompatible shape")
        self._values, self._use = values, self._view(values)._use

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[ndarray]:
        return map(self.__getitem__, range(len(self)))

    def __class_getitem__(cls, item: Any) -> type:
        return cls

    def __getitem__(self, key: Any) -> Any:
        index, arrays = _index(key)
        if not arrays:
            return self._view(self._values[index])
        reads, assumed = self._picked(index, arrays)
        is_plain = len(arrays) == 1 and arrays[0] is index[0] and arrays[0].dtype != bool
        arguments = self, index
        return compute(operator.getitem, arguments, reads=reads, assumed=assumed, is_plain=is_plain)

    def __setitem__(self, key: Any, value: Any) -> None:
        index, arrays = _index(key)
        value = self._shared(value)
        if arrays:
            self._scatter(operator.setitem, index, value)
            return
        target = self._view(self._values[index])
        if not isinstance(value, ndarray):
            target.fill(value)
        elif target._use != value._use:
            alike = (target.shape, target.strides) == (value.shape, value.strides)
            copy_on_device(target, value, alike and target.flags.c_contiguous)

    def _scatter(self, function: Callable[..., object], key: Any, *values: Any) -> None:
        index, arrays = _index(key)
        values = tuple(v if isinstance(v, SCALARS) else asarray(v) for v in values)
        uses, assumed = self._picked(index, arrays)
        writes = uses[len(arrays) :]
        reads = [a._use for a in (*arrays, *values) if isinstance(a, ndarray)]
        if function is not operator.setitem or (assumed and self._use.block.unknown):
            reads += writes
        arguments = self, index, *values
        compute(function, arguments, targets=[self], reads=reads, writes=writes, assumed=assumed)

    def _picked(self, index: Any, arrays: list[ndarray]) -> tuple[list[Use], bool]:
        """The index arrays and what they pick, and whether all of this array had to be assumed."""
        if masks := [array for array in arrays if array.dtype == bool]:
            wait_for_a_count(masks)
        index, uses = _unwrap(index, [], ()), [array._use for array in arrays]
        try:
            count = np.broadcast_to(False, self.shape)[index].size
        except IndexError as error:
            if "out of bounds" in str(error) and not masks:
                state.now.log.stop("CuPy wraps an index that is out of bounds around.")
            raise
        known = not state.now.captures and not any(use.block.unknown for use in uses)
        exact = picked(self._use, index) if known and count <= _MOST_PICKED else None
        return uses + (exact or [self._use]), exact is None

    def fill(self, value: Any) -> None:
        if np.ndim(value._values if isinstance(value, ndarray) else value):
            raise ValueError("non-scalar array cannot be used for fill")
        if isinstance(value, ndarray):
            is_zero = bool(elementwise(np.equal, value, 0))
        else:
            state.now.log.cpu_read(value)
            value = np.array(value, self.dtype)[()]
            is_zero = self.dtype.kind != "V" and value == 0
        if is_zero and self._values.flags.c_contiguous:
            state.now.fill(self._use, 0, number_of())
        else:
            copy_on_device(self, value)

    def set(self, arr: Any, stream: Any = None) -> None:
        self._require_alike(arr)
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        source = np.asarray(arr, order="C" if self.flags.c_contiguous else "F")
        if not np.may_share_memory(source, arr):
            state.now.log.cpu_read(arr)
        if use := state.now.log.use_of(source, adopt=True):
            original = state.now.log.use_of(arr)
            use.block.unknown = use.block.unknown or (original.block.unknown if original else None)
            _transfer(self._use, use, stream, "host_to_device")
            self._values[...] = source

    def get(
        self, stream: Any = None, order: Any = "C", out: Any = None, blocking: bool = _IMPLICITLY
    ) -> Any:
        log, source = state.now.log, self
        if out is None:
            order = order.upper() if order not in "aA" else "CF"[self.flags.f_contiguous]
            if order not in "CF":
                raise ValueError(f"unsupported order: {order}")
            make = unwritten(np.empty) if log.snapshots else np.empty
            host = make(self.shape, self.dtype, order)
        else:
            host = self._require_alike(out)
            if not host.flags.forc:
                raise RuntimeError(
                    "`out` cannot be specified when copying to non-contiguous ndarray"
                )
        if not host.size:
            return host
        ours, theirs = self.flags, host.flags
        if not (
            (ours.c_contiguous and theirs.c_contiguous)
            or (ours.f_contiguous and theirs.f_contiguous)
        ):
            with stream or nullcontext():
                source = self.copy("C" if theirs.c_contiguous else "F")
        is_followed = source._use.block.unknown and _is_for_the_user()
        if out is None and blocking and not (state.now.watches_results or is_followed):
            block = log.allocate(Memory.PAGEABLE, host.nbytes)
            block.fills, target = None, elements(block, 0, host)
        else:
            target = log.use_of(host, adopt=True)  # type: ignore[assignment]
        if not is_followed:
            log.values_reach_cpu(source._use.block)
        may_wait = not blocking and not target.block.is_pinned(target.region.lo)
        _transfer(target, source._use, stream, "device_to_host", hidden=may_wait)
        host[...] = source._values
        if blocking:
            state.now.synchronize(number_of(stream), hidden=blocking is not True)
        return host

    def _require_alike(self, host: Any) -> Array:
        if not isinstance(host, np.ndarray):
            raise TypeError("Only numpy.ndarray can be copied to or from cupy.ndarray")
        if self.dtype != host.dtype:
            raise TypeError(f"{host.dtype} array cannot be copied to or from {self.dtype} array")
        if self.shape != host.shape:
            raise ValueError(f"Shape mismatch. Expected shape: {self.shape}, not {host.shape}")
        return host

    def __bool__(self) -> bool:
        return bool(self.get() if self.size == 1 else self._values)

    def __deepcopy__(self, memo: object) -> Any:
        return self.copy()

    def __reduce__(self) -> Any:
        state.now.log.stop("Pickling a device array is not followed.")

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if function not in BY_NUMPY_FUNCTION:
            return Unfollowed(f"The ufunc {function.__name__}")()
        inputs = tuple(x[()] if type(x) is np.ndarray and not x.ndim else x for x in inputs)
        return getattr(BY_NUMPY_FUNCTION[function], method)(*inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in BY_NUMPY_FUNCTION:
            return NotImplemented
        return BY_NUMPY_FUNCTION[function](*args, **kwargs)


OPERANDS, _RESULTS = (ndarray, *SCALARS), (np.ndarray, *SCALARS)


def _is_for_the_user() -> bool:
    """Whether a download goes straight to the user's code, whose uses of it will be seen."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name in ("get", "asnumpy"):
        if frame.f_globals.get("__package__") != __package__:
            break
        frame = frame.f_back
    return state.now.log.sites.is_user(frame.f_code.co_filename)


def _supported(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind not in "biufcV":
        raise ValueError(f"Unsupported dtype {dtype}")
    return dtype


def _transfer(target: Use, source: Use, stream: Any, kind: str, **fields: Any) -> None:
    number = number_of(stream)
    refuse_in_capture(number, "H2D and D2H transfers")
    state.now.copy(target, source, number, kind, done=True, **fields)


def _index(key: Any) -> tuple[Any, list[ndarray]]:
    """A key that gives an array and never a scalar, and its index arrays, moved to the device."""
    if isinstance(key, str):
        return key, []
    parts, arrays, is_complete = [], [], False
    for part in key if isinstance(key, tuple) else (key,):
        if part is ...:
            is_complete = True
        elif type(part) is slice:
            if ndarray in (type(part.start), type(part.stop)):
                bounds = part.start, part.stop, part.step
                part = slice(*[None if bound is None else int(bound) for bound in bounds])
        elif part is not None and (type(part) is bool or not isinstance(part, SCALARS)):
            part = asarray(part, int if isinstance(part, list) and not part else None)
            arrays.append(part)
        parts.append(part)
    return tuple(parts) if is_complete else (*parts, ...), arrays


def from_values(values: Array) -> ndarray:
    """A new device array, which takes over a NumPy array that nothing else refers to."""
    if not values.flags.forc or not values.flags.writeable:
        values = values.copy()
    pointer = state.now.allocator(values.nbytes)
    memory = pointer.mem
    block = memory._block
    if block.data is not None or block.size != values.nbytes or block.owner:
        array = ndarray(values.shape, values.dtype, pointer, values.strides)
        array._values[...] = values
        return array
    block.data, block.viewed, block.fills = values, True, None
    array = ndarray.__new__(ndarray)
    array._values, array._memory, array.base = values, memory, None
    array._use = elements(block, 0, values)
    return array


@np.errstate(all="ignore")
def _quietly(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except np.linalg.LinAlgError:
        state.now.log.stop("NumPy cannot compute this, and CuPy would go on without an error.")
    except ValueError as error:
        if "read-only" in str(error):
            state.now.log.stop("This call writes to an argument in a way that is not followed.")
        raise


def compute(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    targets: Sequence[ndarray] = (),
    waits: bool = False,
    reads: list[Use] | None = None,
    writes: list[Use] | None = None,
    is_plain: bool = False,
    kept: Kept | None = None,
    **fields: Any,
) -> Any:
    """Run a NumPy function as a kernel that writes `targets`, or else its new results.

    A result that is a view of an argument takes no kernel. Other arguments are passed read-only,
    so that a write that was not foreseen cannot go unnoticed. `reads` and `writes` name the parts
    that it uses, if not the whole arrays. If it `waits`, CuPy first downloads a count. Unless it
    `is_plain`, as an elementwise kernel is, it may take workspace and choose its result's layout.
    """
    inputs: list[ndarray] = []
    is_ufunc = type(function) is np.ufunc
    writable = None if is_ufunc else targets  # A ufunc writes only `out`, and gives no views.
    args = [_unwrap(value, inputs, writable) for value in args]
    keywords = {}
    for name, value in (kwargs or {}).items():
        keywords[name] = _unwrap(value, [] if name == "out" else inputs, targets)
    run = partial(_quietly, function, args, keywords)
    if waits:
        wait_for_a_count(inputs)
    if reads is None:
        reads = [array._use for array in inputs]
    if is_product := function in _PRODUCTS:
        refuse_library_in_capture()
        is_plain = _goes_straight_to_cublas([*inputs, *targets])
    else:
        is_plain = is_plain or is_ufunc
    if targets:
        if targets[0]._values.size:
            writes = writes or [target._use for target in targets]
            if kept or not is_plain:
                fields["workspace"] = _workspace(is_plain, kept, targets)
            state.now.queue("launch", number_of(), reads, writes, run, **fields)
        else:
            run()
        return targets[0] if len(targets) == 1 else tuple(targets)

    # New results must be computed before their kernel is queued, since only that gives their sizes.
    if state.now.tamper:
        state.now.tamper.before(reads)
    outputs: list[ndarray | None] = []
    result = _wrap(run(), () if is_ufunc else inputs, outputs)
    if writes := [output._use for output in outputs if output is not None and output.size]:
        has_cpu_layout = not is_plain  # NumPy has chosen the layout, here or for an input.
        for use in reads:
            has_cpu_layout |= use.block.has_cpu_layout
        if has_cpu_layout and not is_product:
            for use in writes:
                use.block.has_cpu_layout = True
        stream, again = number_of(), None
        if stream in state.now.captures:
            again = partial(_run_again, run, [None if o is None else o._values for o in outputs])
        if kept or not is_plain:
            fields["workspace"] = _workspace(is_plain, kept, outputs)
        state.now.queue("launch", stream, reads, writes, again, **fields)
    return result


def _workspace(is_plain: bool, kept: Kept | None, results: Sequence[ndarray | None]) -> list[Use]:
    count = sum(result.size for result in results if result is not None)
    return (kept(count) if kept else []) + ([] if is_plain else workspace())


def _goes_straight_to_cublas(arrays: list[ndarray]) -> bool:
    are_alike = len({array.dtype for array in arrays}) == 1 and arrays[0].dtype.char in "fdFD"
    are_dense = all(array.flags.forc for array in arrays)
    return are_alike and are_dense and max(array.ndim for array in arrays) == 2


def refuse_library_in_capture() -> None:
    if state.now.captures and number_of() in state.now.captures:
        state.now.log.not_followed("CuPy may refuse cuBLAS, cuSOLVER and cuRAND in a capture.")


def _unwrap(value: Any, inputs: list[ndarray], writable: Sequence[ndarray] | None) -> Any:
    """An argument for NumPy. Its device arrays are added to `inputs`. None lets all be written."""
    if isinstance(value, ndarray):
        inputs.append(value)
        if writable is None or any(value is target for target in writable):
            return value._values
        values = value._values.view()
        values.flags.writeable = False
        return values
    if type(value) is tuple or type(value) is list:
        return type(value)([_unwrap(item, inputs, writable) for item in value])
    if isinstance(value, np.ndarray):
        state.now.log.cpu_read(value)
        return value.copy()
    return unknowns.plain(value) if unknowns.is_wrapped(value) else value


def _wrap(result: Any, inputs: Sequence[ndarray], outputs: list[ndarray | None]) -> Any:
    """NumPy's result as device arrays. `outputs` gets each new one, and None for each view."""
    if isinstance(result, _SEQUENCES):
        parts = [_wrap(part, inputs, outputs) for part in result]
        return getattr(result, "_make", type(result))(parts)
    if not isinstance(result, _RESULTS):
        return result
    values = np.asarray(result)
    for source in inputs if values.base is not None else ():
        if np.may_share_memory(values, source._values):
            outputs.append(None)
            with suppress(ValueError):
                values.flags.writeable = True
            return source._view(values)
    outputs.append(array := from_values(values))
    return array


def _run_again(run: Callable[[], Any], outputs: list[Array | None]) -> None:
    result = run()
    results = result if isinstance(result, tuple | list) else [result]
    for output, values in zip(outputs, results, strict=True):
        if output is not None:
            output[...] = values


def wait_for_a_count(arrays: Sequence[ndarray]) -> None:
    """CuPy downloads a number, because the size of a result or a check depends on the values."""
    if all(array.size for array in arrays):
        compute(lambda *values: 0, arrays).get()


def copy_on_device(target: ndarray, source: Any, as_bytes: bool = False) -> None:
    """A plain copy where the layouts allow it, and otherwise a kernel."""
    if as_bytes and target.dtype == source.dtype:
        state.now.copy(target._use, source._use, number_of())
    else:
        compute(_assign, _apart((source,), target), {"out": target}, [target], is_plain=True)


def _apart(inputs: Sequence[Any], target: ndarray) -> list[Any]:
    """CuPy first copies any other array whose bounds overlap the output's."""
    ours = target._use.region
    return [
        x.copy()
        if type(x) is ndarray and ours.bounds_overlap(x._use.region) and x is not target
        else x
        for x in inputs
    ]


def _assign(source: Any, out: Array) -> None:
    out[...] = source


def array(
    obj: Any,
    dtype: Any = None,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    *,
    blocking: bool = False,
) -> Any:
    obj, order = ndarray._shared(obj), (order or "K").upper()
    if isinstance(obj, ndarray):
        result = obj.astype(obj.dtype if dtype is None else dtype, order, copy=bool(copy))
        return result[(None,) * (ndmin - obj.ndim)] if ndmin > obj.ndim else result
    parts = _arrays_in(obj)
    if any(isinstance(part, ndarray) for part in parts):
        result = compute(np.array, (obj, dtype), {"ndmin": ndmin})
    else:
        result = _upload(obj, parts, dtype, order, ndmin)
    if blocking and result.ndim:
        state.now.synchronize(number_of())
    return result


def _arrays_in(obj: Any) -> list[Any]:
    """What nested lists hold, apart from numbers."""
    if not isinstance(obj, list | tuple):
        return [obj]
    return [part for item in obj if not isinstance(item, SCALARS) for part in _arrays_in(item)]


def _upload(obj: Any, parts: list[Any], dtype: Any, order: Any, ndmin: int) -> ndarray:
    """A pinned source is uploaded where it lies. Any other is first copied to pinned memory."""
    log = state.now.log
    if order in "KA":
        order = "F" if isinstance(obj, np.ndarray) and obj.flags.fnc else "C"
    obj, kernel = unknowns.looked_at(unknowns.plain, obj)
    host = np.array(obj, dtype, copy=None, order=order, ndmin=ndmin)
    _supported(host.dtype)
    was_pinned = leftovers.memory_at(address_of(host), owner_of(host)) is not None
    source = log.use_of(host, adopt=was_pinned) if host.ndim else None
    if source is None or not source.block.is_pinned(source.region.lo):
        source = None
        kernel = unknowns.looked_at(read_all, parts)[1] or kernel
    result = from_values(host.astype(host.dtype.newbyteorder("="), order))
    if not host.ndim:
        result.fill(host[()])
    elif host.size:
        if source is None:
            _owner, source = staging_buffer(host.nbytes)
            if log.snapshots:  # Otherwise nobody looks at these bytes.
                source.block.copy(source.region.lo, result._use)
            log.library_write(source)
        _transfer(result._use, source, None, "host_to_device", holds=True)
        source.block.hold(number_of(), len(log.calls) - 1)
    if kernel:
        log.make_unknown(result._use.block, kernel)
    return result


def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, blocking: bool = False
) -> Any:
    return array(a, dtype, copy, order, blocking=blocking)


def elementwise(function: np.ufunc, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    if len(args) > function.nin:
        args, out = args[: function.nin], args[function.nin :]
    targets = () if out is None else out if type(out) is tuple else (out,)
    args, targets = tuple(map(ndarray._shared, args)), tuple(map(ndarray._shared, targets))
    for value in args + targets:
        if not isinstance(value, OPERANDS):
            raise TypeError(f"Unsupported type {type(value)}")
    if "where" in kwargs:
        raise TypeError(f"Wrong arguments {kwargs.keys()}")
    kwargs["out" if targets else "order"] = targets or "C"
    inputs = _apart(args, targets[0]) if targets else args
    if any(map(unknowns.is_wrapped, inputs)):
        inputs, kernel = unknowns.looked_at(unknowns.plain, inputs)
        return compute(function, inputs, kwargs, targets, opaque=kernel)
    return compute(function, inputs, kwargs, targets)


def _astype(
    self: ndarray,
    dtype: Any,
    order: Any = "K",
    casting: Any = None,
    subok: Any = None,
    copy: bool = True,
) -> Any:
    if casting is not None or subok is not None:
        raise TypeError("casting and subok are not supported yet")
    flags, order = self.flags, order or "K"
    suits = {"K": True, "A": flags.forc, "C": flags.c_contiguous, "F": flags.f_contiguous}
    if not copy and self.dtype == dtype and suits[order.upper()]:
        return self
    first_call = len(state.now.log.calls)
    result = compute(np.ndarray.astype, (self, _supported(np.dtype(dtype)), order), is_plain=True)
    if not copy and self.dtype == dtype:
        state.now.log.note_reshaped(self._use.block, first_call)
    return result


def _add(name: str, method: Callable[..., Any]) -> None:
    setattr(ndarray, name, named(f"ndarray.{name}", method))


def _add_operator(name: str, function: np.ufunc) -> None:
    def forward(self: ndarray, *other: Any) -> Any:
        if other and getattr(other[0], "__array_ufunc__", True) is None:
            return NotImplemented
        return elementwise(function, self, *other)

    _add(f"__{name}__", forward)
    if function.nin == 2 and name not in ("lt", "le", "eq", "ne", "gt", "ge"):
        _add(f"__r{name}__", lambda self, other: elementwise(function, other, self))
        _add(f"__i{name}__", lambda self, other: elementwise(function, self, other, out=self))


def _add_download(name: str) -> None:
    def download(self: ndarray, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.get(), name)(*args, **kwargs)

    if name in ("item", "tolist"):
        _add(name, lambda self, *args: unknowns.carried(download, self, *unknowns.plain(args)))
    else:
        _add(name, download)


def _add_view(name: str) -> None:
    def view(self: ndarray) -> Any:
        return compute(operator.attrgetter(name), (self,))

    def assign(self: ndarray, value: Any) -> None:
        copy_on_device(view(self), value)

    setattr(ndarray, name, property(view, assign if name in ("real", "imag") else None))


# fmt: off
_OPERATORS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.true_divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "divmod": np.divmod, "pow": np.power,
    "matmul": np.matmul, "lshift": np.left_shift, "rshift": np.right_shift, "and": np.bitwise_and,
    "or": np.bitwise_or, "xor": np.bitwise_xor, "neg": np.negative, "pos": np.positive,
    "abs": np.absolute, "invert": np.invert, "lt": np.less, "le": np.less_equal, "eq": np.equal,
    "ne": np.not_equal, "gt": np.greater, "ge": np.greater_equal,
}
_NOT_FOLLOWED = ("cstruct", "mdspan", "flat", "reduced_view", "dump", "dumps")
_DOWNLOADS = (
    "item", "tolist", "tobytes", "tofile", "__int__", "__float__", "__complex__", "__repr__",
    "__str__", "__format__",
)
# fmt: on

for _name, _function in _OPERATORS.items():
    _add_operator(_name, _function)
for _name in _DOWNLOADS:
    _add_download(_name)
for _name in _NOT_FOLLOWED:
    setattr(ndarray, _name, property(Unfollowed(f"ndarray.{_name}")))
for _name in ("T", "mT", "real", "imag"):
    _add_view(_name)
for _name in ("dtype", "size", "ndim", "nbytes", "itemsize", "strides", "flags"):
    setattr(ndarray, _name, property(operator.attrgetter(f"_values.{_name}")))
_add("astype", _astype)
_add("copy", lambda self, order="C": self.astype(self.dtype, order))
_add("__copy__", lambda self: self.copy())
