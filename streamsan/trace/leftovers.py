"""Host memory that was pinned before this run: by an earlier trace, or by the real CuPy."""

import weakref
from functools import partial
from typing import Any, NamedTuple

from streamsan.program.calls import Memory
from streamsan.trace.memory import Block


class _Leftover(NamedTuple):
    owner: weakref.ref[Any]
    size: int
    memory: Memory
    """Pageable memory was still registered."""


_leftovers: dict[int, _Leftover] = {}


def keep(block: Block, owner: object) -> None:
    """The block outlives its run for as long as `owner` holds its bytes."""
    address = block.address
    # A callback that is written in Python would swallow a Ctrl-C.
    reference = weakref.ref(owner, partial(_leftovers.pop, address))
    _leftovers[address] = _Leftover(reference, block.size, block.memory)


def memory_at(address: int, owner: object = None) -> Memory | None:
    """None for memory that was never pinned."""
    if type(owner).__module__ == "cupy.cuda.pinned_memory":
        return Memory.PINNED
    for start, each in list(_leftovers.items()):
        if 0 <= address - start < each.size:
            return each.memory
    return None
