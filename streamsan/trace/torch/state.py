"""What PyTorch keeps between calls: where each storage lies, its allocators, each thread's stream.

A device tensor is a plain CPU tensor whose storage is listed here as being on the device.
"""

import os
import re
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch

from streamsan.program.calls import Memory
from streamsan.program.model import DEFAULT_STREAM, Region
from streamsan.trace import leftovers
from streamsan.trace.device import Gpu
from streamsan.trace.log import Log
from streamsan.trace.memory import Array, Block, Use, extent, span
from streamsan.trace.pools import Pool
from streamsan.units import MiB

DEVICE, PINNED, PAGEABLE = Memory.DEVICE, Memory.PINNED, Memory.PAGEABLE
CUDA = torch.device("cuda", 0)
Patch = Callable[[Any, str, Any], None]
"""Sets an attribute, or an item of a dict, until the run is over."""
plainly = torch._C.DisableTorchFunction
_key, _has_storage = torch._C._storage_id, torch._C._has_storage
_functorch = torch._C._functorch
_address = torch._C.StorageBase.data_ptr
_UNIT, _SMALL = 512, MiB
_OWN_SEGMENT, _STEP = 10 * MiB, 2 * MiB
"""The caching allocator asks CUDA for just one block only if it is this large, in whole steps."""
_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")
_HARMLESS_SETTINGS = re.compile(
    r"backend:native|(expandable_segments|garbage_collection_threshold|max_non_split_rounding_mb|"
    r"max_split_size_mb|pinned_num_register_threads|pinned_use_background_threads|"
    r"pinned_use_cuda_host_register|roundup_power2_divisions):.*|\[?[>\d]+:\d+\]?|"
)
"""With these, a dropped block still goes back to its stream's small or large pool."""
_left_over: weakref.WeakSet[Any] = weakref.WeakSet()
"""The storages that were on the device when an earlier trace ended."""


class ThreadState(threading.local):
    stream = DEFAULT_STREAM
    """The log's number for the current stream."""
    place: Memory | None = None
    """Where the current function was told to make its result."""
    given: Any = ()
    """The current function's arguments. If one is on the device, or this is True, so is a tensor
    that C++ makes from nothing."""
    function: Any = None
    backward: Any = None
    """The backward pass that is under way, if it changes the stream."""
    waits = True
    """False inside a function that looks at values on the CPU but not on a GPU."""


class Owner(weakref.ref):  # type: ignore[type-arg]
    """A reference to a storage. Its block is dropped when the storage is."""

    __slots__ = ("arena", "block", "kept", "key", "last", "streams")
    block: Block
    key: int
    arena: Hashable
    streams: tuple[int, ...]
    """The allocator withholds the dropped block until these have done their queued work."""
    last: tuple[Any, Use] | None
    kept: Any
    """For a graph or another library's array, bytes to work on once the storage is gone."""

    def record_stream(self, stream: int) -> None:
        if stream not in self.streams:
            self.streams += (stream,)

    def storage(self) -> Any:
        storage = self()
        is_there = storage is not None and storage.nbytes() == self.block.size
        return storage if is_there else self.kept

    def bytes(self) -> Array:
        storage = self.storage()
        if storage is None or not self.block.size:
            return np.zeros(self.block.size, np.uint8)
        return _bytes_at(_address(storage), self.block.size, self.kept)


def _bytes_at(address: int, size: int, held: object) -> Array:
    """An array on these bytes, which keeps `held` alive."""
    layout = {"data": (address, False), "shape": (size,), "typestr": "|u1"}
    return np.asarray(SimpleNamespace(__array_interface__=layout, held=held))


def _storage_on(array: Array) -> Any:
    with plainly(), torch._C._DisableTorchDispatch():
        return torch.from_numpy(array).untyped_storage()


class TorchState:
    def __init__(self, gpu: Gpu, is_measured: bool = False) -> None:
        self.gpu, self.log, gpu.lend = gpu, gpu.log, self._lend
        self.is_measured = is_measured
        """Whether this version of PyTorch is the one whose calls were recorded on a GPU."""
        self.thread, self.lock = ThreadState(), gpu.lock
        self.owners: dict[int, Owner] = {}
        self.pools = {memory: Pool(self.log, memory) for memory in (DEVICE, PINNED)}
        self.graph_pools: dict[int, Hashable] = {}
        """The private pool of each capture, by the stream that began it."""
        self.streams: dict[Hashable, Any] = {}
        self.peak = 0
        self.library_views: list[weakref.ref[Array]] = []
        """The arrays on watched tensors that a library has made, and may use at any time."""
        self.after_call: Callable[[Any, Any], None] | None = None
        """Is given each function that the user's code calls, and its result."""
        self.untraced_threads: list[str] = []
        """Threads that could be handed a device tensor, and whose operators would not be seen."""
        self._cublas: dict[int, Use] = {}
        """The workspace that cuBLAS keeps for each stream, once that has had a product."""

    @property
    def used(self) -> int:
        return self.pools[DEVICE].used_bytes

    def own(self, storage: Any, memory: Memory) -> Owner:
        """Gives a storage a new block, in the current stream."""
        owner, size = Owner(storage, self.drop), storage.nbytes()
        owner.key, owner.streams, owner.last, owner.kept = storage._cdata, (), None, None
        if memory is PAGEABLE:
            block = self.log.allocate(memory, size)
        elif memory is PINNED:
            owner.arena = rounded = 1 << (size - 1).bit_length()
            block = self.pools[memory].take(size, rounded, rounded)
        else:
            while self.untraced_threads:
                self.log.not_followed(
                    f"The thread {self.untraced_threads.pop()} was started before the trace, and "
                    "what it does is not followed."
                )
            pool, stream = self.pools[memory], self.thread.stream
            if not pool.arenas:
                self._check_settings()
            owner.arena = self._arena(stream, size <= _SMALL)
            block = pool.take(size, owner.arena, -(-size // _UNIT) * _UNIT, stream)
            if size < _OWN_SEGMENT or size % _STEP:
                pool.arenas[owner.arena].is_cut = True
            if pool.used_bytes > self.peak:
                self.peak = pool.used_bytes
        owner.block, self.owners[owner.key] = block, owner
        block.owner, block.fills = owner.bytes, None
        if memory is not DEVICE or self.gpu.tamper:
            self._watch(block, storage)
        if memory is not DEVICE and size and self.log.snapshots:
            self.log.snapshots.found(block)
        return owner

    def borrow(self, block: Block, lender: object) -> Any:
        """A storage on a block that stays its lender's. So `record_stream` does nothing for it."""
        self._lend(block)
        values = block.bytes()
        storage = _storage_on(_bytes_at(block.address, block.size, (values, lender)))
        owner = Owner(storage, self._forget)
        owner.key, owner.streams, owner.last, owner.kept = storage._cdata, (), None, None
        owner.block, self.owners[owner.key] = block, owner
        return storage

    def _lend(self, block: Block) -> None:
        """Lets a tensor's bytes outlive it, so that an array which is left on them does no harm.

        Its storage can then no longer be resized.
        """
        owner = getattr(block.owner, "__self__", None)
        storage: Any = owner() if isinstance(owner, Owner) and block.memory is DEVICE else None
        if owner and hasattr(storage, "_swap_data_ptr_") and storage.resizable():
            owner.kept = torch.UntypedStorage(0, device="cpu")
            owner.kept._swap_data_ptr_(storage)
            storage._swap_data_ptr_(_storage_on(_bytes_at(block.address, block.size, owner.kept)))

    def _forget(self, owner: Owner) -> None:
        if self.owners.get(owner.key) is owner:
            del self.owners[owner.key]

    def _arena(self, stream: int, is_small: bool) -> tuple[int, bool, Hashable]:
        capture = self.gpu.captures.get(stream)
        return stream, is_small, capture and self.graph_pools.get(capture.origin)

    def _check_settings(self) -> None:
        """PyTorch reads them at its first allocation."""
        settings = ",".join(os.environ.get(name, "") for name in _SETTINGS).replace(" ", "")
        unknown = [each for each in settings.split(",") if not _HARMLESS_SETTINGS.fullmatch(each)]
        if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") != "0":
            unknown.append("PYTORCH_NO_CUDA_MEMORY_CACHING")
        for setting in unknown:
            self.log.not_followed(f"The allocator's setting {setting} is not followed.")

    def workspace(self, stream: int) -> list[Use]:
        """What the next operator may take from either of its stream's pools."""
        pool, is_captured = self.pools[DEVICE], stream in self.gpu.captures
        small = pool.workspace(self._arena(stream, True), is_captured, stream)
        return small + pool.workspace(self._arena(stream, False), is_captured, stream)

    def cublas_workspace(self, stream: int) -> list[Use]:
        """A stream's first product takes it for good. A graph uses it wherever it is replayed."""
        if stream not in self._cublas:
            self._cublas[stream] = span(self.log.allocate(DEVICE, 1, name="cuBLAS's workspace"))
            return [self._cublas[stream], *self.workspace(stream)]
        return [self._cublas[stream]] if len(self.log.streams) > 1 else []

    @cached_property
    def generator_state(self) -> Use:
        """The seed and the offset, which each replay of a graph that draws numbers writes."""
        return span(self.log.allocate(DEVICE, 1, name="the generator's state"))

    def _watch(self, block: Block, storage: Any) -> None:
        if block.size and not block.address:
            block.address = _address(storage)
            self.log.host.add(block)

    def expose(self, storage: Any) -> None:
        """The user has taken a storage's address, and may pass it on as a number."""
        owner = self.owners.get(storage._cdata)
        if owner and owner.block.address not in (0, _address(storage)):  # It has been shared.
            self.drop(owner)
            self.own(storage, owner.block.memory)
        elif owner:
            self._watch(owner.block, storage)
        elif _address(storage) and not self.log.host.find(_address(storage)):
            is_real = _is_really_pinned(storage)
            self.own(storage, PINNED if is_real else self.log.memory_from_before(_address(storage)))

    def drop(self, owner: Owner) -> None:
        log, block = self.log, owner.block
        with self.lock:
            self._forget(owner)
            if not block.in_graph:
                block.owner = None
            if log.finished or not block.size or (block.lease and block.lease.drop):
                return
            if block.address:
                log.release(block)
            if block.memory is not DEVICE:
                block.address = 0
            if block.lease:
                self.pools[block.memory].drop(block, owner.arena, owner.streams)

    def close(self) -> None:
        for owner in list(self.owners.values()):
            if (storage := owner()) is None:
                continue
            if owner.block.memory is DEVICE:
                _left_over.add(storage)
            elif owner.block.memory is PINNED or owner.block.registered:
                leftovers.keep(owner.block, storage)
        self.owners.clear()

    def empty_cache(self) -> None:
        """A graph's own pool is kept for as long as the graph."""
        pool = self.pools[DEVICE]
        shared = [key for key in pool.arenas if isinstance(key, tuple) and not key[2]]
        pool.release(shared, for_certain=not self.gpu.captures)

    def note_library_views(self) -> None:
        """A copy has just been left pending."""
        self.library_views = [view for view in self.library_views if view() is not None]
        for view in self.library_views:
            self.log.note_pending(self.log.use_of(view()), "a library that has an array on it")

    def pinned_owner(self, tensor: Any, use: Use) -> Owner | None:
        """The pinned allocator knows a block by its storage, or else by its first byte alone."""
        if (owner := self.owner(tensor)) or use.region.lo:
            return owner
        return getattr(use.block.owner, "__self__", None)

    def owner(self, tensor: Any) -> Owner | None:
        try:
            return self.owners.get(_key(tensor))
        except RuntimeError:  # It is sparse, or a wrapper that torch.func has made.
            is_wrapper = _functorch.is_functorch_wrapped_tensor(tensor)
            return self.owner(_functorch.get_unwrapped(tensor)) if is_wrapper else None

    def use(self, tensor: Any, adopt: bool = False) -> Use | None:
        """The elements of a tensor, if its memory is watched. `adopt` starts to watch it."""
        owner = self.owner(tensor)
        if owner and owner.block.memory is DEVICE:
            block, offset = owner.block, tensor.storage_offset()
            if offset:
                offset *= tensor.itemsize
        elif (adopt or self.log.host) and _has_storage(tensor) and (address := tensor.data_ptr()):
            if adopt:
                self.expose(tensor.untyped_storage())
            if self.log.files.registered:
                address = self.log.files.canonical(address, tensor.nbytes)
            if not (found := self.log.host.find(address)):
                return None
            block, offset, owner = found, address - found.address, None
        else:
            return None
        view = offset, tensor.shape, tensor.stride(), tensor.dtype
        if owner and owner.last and owner.last[0] == view:
            return owner.last[1]
        layout, lo, hi, strided = _extent(*view)
        if (hi > lo and hi > block.size) or offset < 0:
            self.log.stop("This tensor reaches beyond the end of its storage.")
        if block.layout is None and not strided and hi - lo == block.size:
            block.layout = layout
        use = Use(block, Region(block.number, lo, hi, False, None, 0, layout, strided))
        if owner:
            owner.last = view, use
        return use


now = TorchState(Gpu(Log("no run", lambda file: False)))
now.log.finished = True


@lru_cache(maxsize=4096)
def _extent(offset: int, shape: Any, steps: tuple[int, ...], dtype: Any) -> Any:
    name = str(dtype).removeprefix("torch.")
    kind = np.dtype(name if name in np.sctypeDict else f"u{dtype.itemsize}")
    strides = tuple(step * kind.itemsize for step in steps)
    layout, *bounds = extent(offset, tuple(shape), strides, kind)
    if name not in np.sctypeDict:
        layout = layout._replace(dtype=np.dtype(kind, metadata={"stands_for": name}))
    return layout, *bounds


def on_device(tensor: Any) -> bool:
    owner = now.owner(tensor)
    return owner is not None and owner.block.memory is DEVICE


def is_pinned(tensor: Any) -> bool:
    with plainly():
        storage = tensor.untyped_storage() if _has_storage(tensor) else None
        was_pinned = (
            storage is not None
            and not now.owner(tensor)
            and (leftovers.memory_at(_address(storage)) is not None or _is_really_pinned(storage))
        )
        if use := now.use(tensor, adopt=was_pinned):
            return use.block.is_pinned(use.region.lo)
    return False


def _is_really_pinned(storage: Any) -> bool:
    """By the real CUDA, before the trace."""
    if not torch.cuda._initialized:
        return False
    with plainly(), torch._C._DisableTorchDispatch():
        return bool(torch.empty(0, dtype=torch.uint8).set_(storage).is_pinned())


def note_if_left_over(tensors: Iterable[Any]) -> None:
    """The code may take such a tensor to be on the device, and its races would then be missed."""
    if _left_over and any(_has_storage(t) and t.untyped_storage() in _left_over for t in tensors):
        now.log.not_followed(
            "This reads a tensor that an earlier trace put on the GPU, and that is on the CPU now. "
            "Make it, or move it to the GPU, inside the function."
        )


def tensors_in(value: Any) -> list[Any]:
    if isinstance(value, list | tuple):
        return [tensor for part in value for tensor in tensors_in(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def is_gpu(device: Any) -> bool:
    """Whether any of PyTorch's spellings of a device means the GPU."""
    if isinstance(device, str):
        device = torch.device(device)
    if not isinstance(device, int) and getattr(device, "type", None) != "cuda":
        return False
    if device if isinstance(device, int) else device.index:
        now.log.stop("Only one GPU is followed, and this uses another.")
    return True


def refuse(what: str) -> NoReturn:
    now.log.stop(f"{what} is not followed.")


@contextmanager
def setting(**values: Any) -> Iterator[None]:
    """Changes this thread's state for a while."""
    state = vars(now.thread)
    before = {name: getattr(now.thread, name) for name in values}
    state.update(values)
    try:
        yield
    finally:
        state.update(before)
