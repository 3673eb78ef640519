"""What a function that is not the user's own does with the host memory that it is given."""

import ctypes
import itertools
import mmap
import struct
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import product
from types import BuiltinFunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from streamsan.trace import host, unknowns
from streamsan.trace.host import buffers_in, is_buffer, is_view, memory_of, read_all, write
from streamsan.trace.host_functions import HostFunctions
from streamsan.trace.memory import span
from streamsan.trace.outside import Outside

Effect = Callable[..., Any]
"""Takes a function and its arguments, and returns a call without arguments that does the rest."""

outside = Outside(host.log, may_act=True)
"""This and the next are those of the run that is under way."""
host_functions = HostFunctions(host.log)
kept: list[tuple[weakref.ref[Any], str]] = []
"""Arrays that foreign code held on to before they were watched, and who did."""


class Pending(partial[Any]):
    """A call that the user's own frame has yet to make."""


def identify(function: Any) -> tuple[str, str]:
    """The module and the name of anything callable. A method counts as its object's."""
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__name__", None)
    if isinstance(function, MethodType):
        module = getattr(function, "__module__", None)
    elif owner is not None and not isinstance(owner, ModuleType):
        kind = owner if isinstance(owner, type) else type(owner)
        module = "ctypes" if issubclass(kind, host.C_DATA) else kind.__module__
        module = "numpy" if issubclass(kind, np.ndarray) else module
    else:
        module = getattr(getattr(function, "__objclass__", function), "__module__", None)
    return str(module or type(function).__module__), str(name or type(function).__name__)


def effect_of(module: str, name: str, kind: str = "") -> Effect | None:
    """None for a function that only stores its arguments, makes views or looks at metadata.

    `kind` names the class of a method's object.
    """
    package = module.partition(".")[0].lstrip("_")
    keys = [(package, f"{kind}.{name}"), (package, f"{kind}.*"), (package, name), (package, "*")]
    return next((_EFFECTS[key] for key in keys if key in _EFFECTS), unknown)


def _owner(function: Any) -> Any:
    return getattr(function, "__self__", None)


def reads(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    for value in (*args, *kwargs.values()):
        read_all(value)
    host.read(getattr(function, "__self__", None))
    return Pending(function, *args, **kwargs)


def plots(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Matplotlib reads each array. It gets a copy of a watched one, which it might keep."""

    def detached(value: Any) -> Any:
        is_watched = type(value) is np.ndarray and host.log.watched(value)
        return host.read(value).copy() if is_watched else value

    args, kwargs = unknowns.replaced((args, kwargs), detached)
    return unknown(function, *args, **kwargs)


def opens(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`copy(p)`, `dict(p)` and `items.insert(p, x)` read only their first argument."""
    return Pending(function, *map(host.read, args[:1]), *args[1:], **kwargs)


def measures(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`np.size(p, axis)` and `repeat(p, times)` read all but their first argument."""
    return Pending(function, *args[:1], *map(host.read, args[1:]), **kwargs)


def classifies(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`type` gives for an unknown number what it would give for the real one."""
    if len(args) == 1 and unknowns.is_wrapped(args[0]):
        return args[0].__class__
    return Pending(function, *args, **kwargs)


def orders(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A heap compares its items. Of a tuple, only the first part is taken to decide."""
    heap, *new = (_owner(function).queue, *args[:1]) if hasattr(_owner(function), "queue") else args
    for item in [*heap, *new] if host.log.has_queued_on_host and isinstance(heap, list) else ():
        for buffer in buffers_in(item[:1] if isinstance(item, tuple | list) else item):
            host.log.note_pending(host.log.use_of(memory_of(buffer)), "a heap", only_writes=True)
    return Pending(function, *args, **kwargs)


def combines(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`accumulate`, `groupby` and `compress` read each item, unless they hand it to a function."""
    place = 1 if function is itertools.compress else 0
    if len(args) == place + 1 and not any(map(callable, kwargs.values())):
        args = (*args[:place], map(read_all, _items(args[place])))
    return iterates(function, *args, **kwargs)


def compares(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    read_all(_owner(function))
    return reads(function, *args, **kwargs)


def serializes(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    read_all(buffers_in(args, attributes=True) if host.log.host else ())
    return Pending(function, *args, **kwargs)


def consumes(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`sum` and its kin read each item, unless they only hand it to a `key`."""
    if kwargs.get("key"):
        return collects(function, *args, **kwargs)
    args = tuple(
        map(read_all, a) if isinstance(a, Iterator) and not is_buffer(type(a)) else a for a in args
    )
    return compares(function, *args, **kwargs)


def collects(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return Pending(function, *map(unknowns.unpacked, args), **kwargs)


def iterates(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return Pending(function, *map(_items, args), **kwargs)


def reduces(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return Pending(function, *args[:1], *map(_items, args[1:2]), *args[2:], **kwargs)


def chains(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return Pending(function, *(map(_items, parts) for parts in args), **kwargs)


def _items(value: Any) -> Any:
    kind = type(value)
    if issubclass(kind, np.ndarray) and not value.ndim:
        return host.read(value)  # It is a count or an index.
    is_watched = issubclass(kind, np.ndarray | np.flatiter) or (
        is_buffer(kind) and host.log.watched(value)
    )
    return unknowns.items(value) if is_watched else value


def reverses(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and isinstance(args[0], np.ndarray | memoryview) and args[0].ndim:
        return Pending(unknowns.items, args[0][::-1])
    return collects(function, *args, **kwargs)


def advances(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], np.flatiter):
        args = (host.items(args[0]), *args[1:])
    return Pending(function, *args, **kwargs)


def fills(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`readinto` and its kin, which return how many bytes they wrote."""
    result = function(*args, **kwargs)
    left = result if isinstance(result, int) else sys.maxsize
    for target in reversed(buffers_in((args, kwargs))):
        with suppress(TypeError):
            target = memoryview(target).cast("B")[:left]
            left -= len(target)
        write(target)
    return result


def packs(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`pack_into` and `unpack_from`, as functions or as methods of a `Struct`."""
    form, call = _owner(function), partial(function, *args, **kwargs)
    if not isinstance(form, struct.Struct):
        form, args = struct.Struct(args[0]), args[1:]
    whole, offset, *values = *args, *kwargs.values(), 0
    read_all([offset, values])
    result = call()
    part = memoryview(whole).cast("B")[offset:][: form.size]
    (write if result is None else host.read)(part)
    return result


def seeks(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The methods of an mmap that go on from its current position."""
    mapping = _owner(function)
    if not isinstance(mapping, mmap.mmap):
        return unknown(function, *args, **kwargs)
    start = mapping.tell()
    result = function(*read_all(args), **kwargs)
    parts = host.selected(mapping, slice(start, mapping.tell()))
    (write if function.__name__.startswith("write") else read_all)(parts)
    return result


def takes_address(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    for value in buffers_in(args):
        host.log.watch(value)
        host.log.look_at(unknowns.kernel_of(value))
    return Pending(function, *args, **kwargs)


def overlays(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """ctypes makes an object on other memory. The fields of a structure are not followed."""
    log, result = host.log, function(*args, **kwargs)
    for value in buffers_in(args[:1]) if function is not ctypes.cast else ():
        log.watch(value)
    if not isinstance(result, host.C_DATA):  # A cast to py_object gives the object itself.
        return result
    start = host.address(result) if function is ctypes.cast else ctypes.addressof(result)
    block = log.host.find(start)
    if block is None:
        return result
    if block in log.unfreed:
        log.unfreed[block].append(weakref.ref(result))
    kind: Any = type(result)
    while issubclass(kind, ctypes.Array | host.POINTER):
        kind = kind._type_
    if issubclass(kind, ctypes.Structure | ctypes.Union):
        block.hidden_view = f"the ctypes structure {kind.__name__}"
        log.note_pending(span(block), block.hidden_view)
    return result


def calls_c(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A C function, or `string_at`. Of these, only ctypes' own are understood."""

    def memory(pointer: Any, size: int = 1) -> Any:
        return host.log.at(host.address(pointer), size)

    if function is ctypes.string_at and len(args) == 2:
        host.read(memory(*args))
    elif function in (ctypes.memset, ctypes.memmove) and len(args) == 3:
        host.read(memory(args[1], args[2]) if function is ctypes.memmove else None)
        write(memory(args[0], args[2]))
    else:
        for value in args:
            host.log.escaped(memory(value), identify(function)[1])
    return Pending(function, *args, **kwargs)


def loads_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args and any(name in str(args[0]).lower() for name in ("libcu", "cuda")):
        host.log.not_followed(f"Calls into {args[0]} are not followed.")
    return Pending(function, *args, **kwargs)


def imports(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    module = function(*args, **kwargs)
    outside.imported(module.__name__)
    return module


def starts_process(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    host.log.not_followed("This starts another process, whose work is not followed.")
    return Pending(function, *args, **kwargs)


def unknown(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Leaves a gap if the GPU uses the memory. A rise in its references means that it was kept."""
    log, name = host.log, ".".join(identify(function))
    outside.note_call(name.rpartition(".")[0])
    if outside.has_made_up and _holds_nan((args, kwargs)):
        outside.given_nan(name)
    if type(function) is BuiltinFunctionType and not _is_pytorch_or_python(function):
        uses = (use for value in (*args, *kwargs.values()) for _, use in log.names.parts("", value))
        if any(use.block.is_pinned(0) or use.block.memory == "device" for use in uses):
            log.not_followed(f"The extension's function {function.__name__} is not followed.")
    for reference, keeper in kept if log.host else ():
        log.escaped(reference(), f"{keeper}, which kept it")
    given = buffers_in((_owner(function) if is_buffer(type(_owner(function))) else 0, args, kwargs))
    for value in given:
        log.escaped(memory_of(value), name)
    arrays = [
        a for value in given for a in (value, getattr(value, "base", 0)) if type(a) is np.ndarray
    ]
    if not arrays:
        return Pending(function, *args, **kwargs)
    before = list(map(sys.getrefcount, arrays))
    result = function(*args, **kwargs)
    after = list(map(sys.getrefcount, arrays))
    for array, old, new in zip(arrays, before, after, strict=True):
        if new > old and not is_view(result, array):
            kept.append((weakref.ref(array), name))
    return result


def _holds_nan(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_nan, value.values() if isinstance(value, dict) else value))
    is_real = isinstance(value, float) or (type(value) is np.ndarray and value.dtype.kind == "f")
    return is_real and bool(np.isnan(value).any())


def _is_pytorch_or_python(function: Any) -> bool:
    package = (function.__module__ or identify(function)[0]).partition(".")[0]
    return package == "torch" or package in sys.stdlib_module_names


def computes(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy reads its arguments and writes `out`. A result that is a view has read nothing."""
    owner, name = _owner(function), identify(function)[1]
    if name in _CHOOSE and host.log.has_made_up_time and _holds_nan((owner, args)):
        outside.note_decision_by_nan()
    given = (owner, *args) if is_buffer(type(owner)) else args
    buffers = buffers_in((given, kwargs)) if host.log.host else ()
    if not buffers or not any(host.log.watched(memory_of(value)) for value in buffers):
        return Pending(function, *args, **kwargs)
    try:
        result = function(*args, **kwargs)
    except Exception:
        read_all((given, kwargs))  # The values may be why it failed.
        raise
    _log_numpy_accesses(function, name, given, kwargs, result)
    return result


def _log_numpy_accesses(
    function: Any, name: str, given: tuple[Any, ...], kwargs: dict[str, Any], result: Any
) -> None:
    """Logs what a call has read and written. For a method, `given` starts with its array."""
    outputs = [kwargs.pop("out", None)]
    if isinstance(function, np.ufunc):
        outputs += given[function.nin :]
        given = given[: function.nin]
    elif isinstance(_owner(function), np.random.Generator | np.random.RandomState):
        given = given if name == "shuffle" else (None, *given)  # Its first argument may be `out`.
    first, *others = *given, *kwargs.values(), None
    outputs += [value for value in others if value is result]  # `out`, given by its position.
    if isinstance(result, np.ma.MaskedArray) and hasattr(function, "f"):  # It wraps a ufunc.
        outputs += given[getattr(function.f, "nin", len(given)) :]
    is_in_place = bool(kwargs.get("overwrite_input")) or _is_in_place(name, first, result)
    if name in _PICKERS and isinstance(first, np.ndarray) and not hasattr(first, "mask"):
        first = _picked(name, first, others[: len(given) - 1], kwargs)
    if is_in_place:
        outputs.append(first)
        if name not in _OVERWRITES:
            read_all(first)
    elif not name.endswith("_like"):
        others.append(first)
    read_all([v for v in others if name in _READS_FOR_A_VIEW or not _are_views(result, v)])
    is_partial = "where" in kwargs or (is_in_place and name not in ("copyto", "fill"))
    left_unknown = [(part, unknowns.kernel_of(part)) for part in buffers_in(outputs) if is_partial]
    write(outputs)
    for part, kernel in left_unknown:
        unknowns.marked(part, kernel)


def _is_in_place(name: str, first: Any, result: Any) -> bool:
    """Whether a call has changed its first argument. Of some functions only the result tells."""
    if name in ("byteswap", "nan_to_num"):
        return result is first
    if name in ("sort", "partition", "resize"):
        return result is None
    return name in _OVERWRITES or name in ("at", "shuffle")


def _are_views(result: Any, source: Any) -> bool:
    parts = result if isinstance(result, list | tuple) else [result]
    return is_buffer(type(source)) and any(is_view(part, source) for part in parts[:8])


def _picked(name: str, array: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The elements that a function with indices uses, or all where that is not plain."""
    axis = kwargs.get("axis", args[1] if name == "take" and len(args) > 1 else None)
    with suppress(LookupError, TypeError, ValueError):
        if name == "at" or (name == "item" and (len(args) > 1 or isinstance(args[0], tuple))):
            return host.selected(array, args[0] if name == "at" or len(args) == 1 else tuple(args))
        if name == "copyto":
            return host.selected(array, np.broadcast_to(kwargs["where"], array.shape))
        if axis is not None:
            return host.selected(array, (*[slice(None)] * (axis % array.ndim), args[0]))
        return host.selected(array.flat, args[0])
    return array


_CHOOSE = ("argmin", "argmax", "argsort")
_PICKERS = ("item", "take", "put", "at", "copyto")
_OVERWRITES = {"copyto", "fill", "fill_diagonal", "place", "put", "put_along_axis", "putmask"}
_OVERWRITES |= {"setfield"}
_READS_FOR_A_VIEW = ("asarray_chkfinite", "real_if_close", "trim_zeros")

nothing = None
_TABLE = """
nothing: asyncio concurrent contextlib contextvars queue threading: as_completed call_at call_later
    call_soon call_soon_threadsafe callback create_task empty ensure_future enter_context exception
    full gather get get_nowait map nullcontext put put_nowait qsize result run run_in_executor
    run_until_complete set set_result shield sleep submit task_done Thread Timer to_thread wait
    wait_for
nothing: collections: append appendleft ChainMap clear copy defaultdict get items keys maxlen
    move_to_end new_child popitem popleft reverse setdefault values __init__ __setitem__ _asdict
    _make _replace
nothing: dataclasses functools sys types typing weakref: cast field fields finalize getrefcount
    getsizeof is_dataclass MappingProxyType MethodType partial partialmethod proxy ref replace
    SimpleNamespace WeakValueDictionary.*
nothing: gc inspect: *
reads: IPython: display
plots: matplotlib mpl_toolkits: *
nothing: builtins: add append callable cast classmethod clear copy delattr dir discard get getattr
    globals hasattr id isinstance issubclass items keys len locals memoryview object popitem
    property release send setattr setdefault slice staticmethod super toreadonly values vars
    __init__ __new__ __setattr__ __setitem__
opens: builtins collections: dict fromkeys insert OrderedDict pop rotate update UserDict UserList
reads: builtins: bytearray.append bytearray.extend bytearray.insert set.update
compares: collections: Counter Counter.*
measures: itertools: repeat
classifies: builtins: type
measures: numpy: size
orders: heapq queue: heapify heappop heappush PriorityQueue.put PriorityQueue.put_nowait
combines: itertools: accumulate compress groupby
nothing: numpy: as_ctypes byte_bounds can_cast common_type data_as iscomplexobj isfortran isrealobj
    isscalar iterable may_share_memory ndim result_type setflags shape shares_memory __len__
nothing: mmap: close flush madvise seek size tell
nothing: ctypes: c_size_t c_void_p pointer sizeof
nothing: multiprocessing: cpu_count current_process freeze_support get_context get_start_method
    set_start_method SharedMemory SharedMemory.*
reads: base64 binascii blake2 bz2 cmath gzip hashlib hmac json logging lzma math md5 pprint re
    reprlib sha1 sha2 sha256 sha3 statistics string struct warnings zlib: *
reads: builtins: abs ascii bin bool bytearray bytes complex decode divmod float format format_map
    from_bytes hash hex int oct pow print range repr round str tobytes tolist __format__
reads: io nt pathlib posix socket tempfile: BytesIO pwrite send sendall sendto write write_bytes
    writev
opens: copy: copy
reads: array ctypes mmap: array find from_buffer_copy rfind tobytes tofile tolist
reads: operator: abs add and_ contains eq floordiv ge gt index invert le lt matmul mod mul ne neg
    not_ or_ pow sub truediv truth xor
compares: builtins collections: count index remove
serializes: pickle: *
serializes: torch: save
serializes: copy dataclasses: asdict astuple deepcopy
consumes: builtins io math: all any fsum join max min prod sort sorted sum writelines
collects: builtins collections: deque extend extendleft frozenset list set tuple
iterates: itertools: *
reads: itertools: count
iterates: builtins: enumerate filter iter map zip
reduces: functools: reduce
chains: itertools: from_iterable
reverses: builtins: reversed
advances: builtins: next
fills: bz2 gzip io lzma nt posix socket tempfile: preadv readinto readinto1 readv recv_into
    recvfrom_into
packs: struct: pack_into unpack_from
seeks: mmap: read read_byte readline write write_byte
takes_address: array ctypes: addressof buffer_info byref
overlays: ctypes: cast from_address from_buffer
takes_address: torch: as_tensor asarray from_numpy frombuffer
reads: torch: new new_tensor tensor
calls_c: ctypes: string_at
imports: builtins importlib: __import__ import_module
loads_library: ctypes: CDLL LoadLibrary WinDLL
starts_process: joblib mpi4py multiprocessing subprocess: *
starts_process: asyncio concurrent nt os posix: ProcessPoolExecutor create_subprocess_exec
    create_subprocess_shell execl execlp execv execve execvp fork forkpty popen posix_spawn
    posix_spawnp spawnl spawnv startfile system
computes: numpy: *
unknown: numpy: Arrayterator broadcast ndenumerate nditer nested_iters __getitem__ __iadd__ __imul__
    __isub__ __iter__ __itruediv__ __setitem__ __setstate__
unknown: struct: iter_unpack
"""
"""Each row has an effect, packages and their functions. A `*` stands for all that are not named."""
_EFFECTS: dict[tuple[str, str], Effect | None] = {
    (package, name): globals()[effect]
    for row in _TABLE.replace("\n ", " ").strip().splitlines()
    for effect, packages, names in [row.split(":")]
    for package, name in product(packages.split(), names.split())
}
