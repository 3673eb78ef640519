"""Large empty tensors, whose pages count against the limit on memory only once they are used."""

import mmap
import sys
from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import torch

from streamsan.program.calls import Memory
from streamsan.trace import limits
from streamsan.trace.snapshots import UNWRITTEN
from streamsan.trace.torch import state
from streamsan.trace.torch.state import tensors_in
from streamsan.units import MiB

_SMALLEST = MiB
_PLAIN_SHARE = 1 / 8
"""A mapping cannot be resized, so until a pool holds this share of the limit, none is made."""
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
largest_use: WeakKeyDictionary[Any, int] = WeakKeyDictionary()
"""For each mapped storage, the most bytes that one operator has used."""


def empty(op: Any, args: Any, kwargs: dict[str, Any], memory: Memory | None) -> Any:
    """The result of `torch.empty` or its kin on a mapping, or None if it needs none."""
    now = state.now
    if sys.platform != "linux" or "empty" not in getattr(now.thread.function, "__name__", ""):
        return None
    if str(kwargs.get("device") or "cpu") != "cpu" or not all(map(_is_plain, tensors_in(args))):
        return None
    like = op(*args, **kwargs | {"device": "meta"})
    size = like.untyped_storage().nbytes() if like.layout == torch.strided else 0
    pooled = now.pools[memory].used_bytes if memory in now.pools else 0
    if size < _SMALLEST or pooled + size < now.log.max_bytes * _PLAIN_SHARE:
        return None
    pages = mmap.mmap(-1, size, mmap.MAP_SHARED | _NO_RESERVE)  # RLIMIT_DATA leaves these out.
    if now.log.snapshots:
        pages[: mmap.PAGESIZE] = bytes([UNWRITTEN]) * mmap.PAGESIZE
    storage = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()
    now.log.has_untouched, largest_use[storage] = True, 0
    if memory in now.pools:
        owner = now.own(storage, memory)
        owner.kept = torch.frombuffer(pages, dtype=torch.uint8).untyped_storage()  # For a graph.
    return torch.empty(0, dtype=like.dtype).set_(storage, 0, like.shape, like.stride())


def _is_plain(tensor: Any) -> bool:
    is_special = tensor.is_meta or tensor.is_nested or tensor.is_quantized
    return tensor.layout == torch.strided and not is_special


def before_use(tensors: Iterable[Any]) -> None:
    """Stops the run if these tensors' pages would take it past the limit."""
    more = 0
    for tensor in filter(torch._C._has_storage, tensors):
        if (storage := tensor.untyped_storage()) in largest_use:
            size = max(_bytes_in_pages(tensor), largest_use[storage])
            more += size - largest_use[storage]
            largest_use[storage] = size
    if more:
        limits.require_room(more)


def _bytes_in_pages(tensor: Any) -> int:
    """About how much memory lies in the pages of a tensor's elements."""
    size = extent = mmap.PAGESIZE if tensor.numel() else 0
    for stride, length in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        extent += (length - 1) * stride * tensor.itemsize
        size = min(size * length, extent)
    return size
