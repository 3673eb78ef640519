"""Host memory that was pinned before this run: by an earlier trace, or by the real CuPy."""

import weakref
from typing import Any, NamedTuple

from lablib.programs.calls import Memory
from lablib.tracing.memory import Block


class _Leftover(NamedTuple):
    owner: weakref.ref[Any]
    address: int
    size: int
    memory: Memory
    """Pageable memory was still registered."""


_leftovers: list[_Leftover] = []


def keep(block: Block, owner: object) -> None:
    """The block outlives its run for as long as `owner` holds its bytes."""
    alive = (each for each in _leftovers if each.owner() is not None)
    _leftovers[:] = [each for each in alive if each.address != block.address]
    _leftovers.append(_Leftover(weakref.ref(owner), block.address, block.size, block.memory))


def memory_at(address: int, owner: object = None) -> Memory | None:
    """None for memory that was never pinned."""
    if type(owner).__module__ == "cupy.cuda.pinned_memory":
        return Memory.PINNED
    for each in _leftovers:
        if 0 <= address - each.address < each.size and each.owner() is not None:
            return each.memory
    return None
