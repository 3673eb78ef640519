"""The words in which reports and listings speak of each library."""

from typing import NamedTuple

from streamsan.program.parts import CallList


class Vocabulary(NamedTuple):
    library: str
    array: str
    pool: str
    address_holder: str
    """What may keep an address without keeping its memory alive."""
    despite_options: str
    """Says that a copy waits, even if it is asked not to."""


_CUPY = Vocabulary("CuPy", "array", "pool", "a graph or a pointer", "blocking or not")
_TORCH = Vocabulary("PyTorch", "tensor", "allocator", "a graph", "even with non_blocking=True")


def vocabulary(program: CallList, api: str = "") -> Vocabulary:
    return _TORCH if api.startswith("torch.") or (program.uses_torch and not api) else _CUPY
