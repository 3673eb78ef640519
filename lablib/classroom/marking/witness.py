"""Watches the values that an answer's kernels read and write, and changes none of them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamsan.program.parts import Operand
from streamsan.trace.device import Tamper, values
from streamsan.trace.memory import Use

_TELLING = 8
"""So many random values in a row tell where in an argument they come from."""


class Witness(Tamper):
    """Notes on each kernel's call which arguments it computes with, or that it only moves data.

    `unwritten` holds those of the `wanted` numbers that no kernel has written so far.
    """

    def __init__(self, arguments: tuple[Any, ...], wanted: Any = ()) -> None:
        self.unwritten = _distinct(wanted)
        self._arguments = arguments
        self._read_in_place: set[tuple[int, int]] = set()
        """Kept from the first run, since a repeat gets copies of the arguments."""
        self._inputs: list[Any] = []
        self._operands: tuple[Operand, ...] = ()

    def before(self, reads: Sequence[Use]) -> None:
        self._inputs = [numbers_in(use).flatten() for use in reads]
        self._operands = tuple(operand for use in reads for operand in self._operands_in(use))

    def after(self, writes: Sequence[Use]) -> dict[str, Any]:
        outputs = [numbers_in(use).ravel() for use in writes]
        only_moves, operands = _are_the_same(self._inputs, outputs), self._operands
        self._inputs, self._operands = [], ()
        for output in outputs:
            if self.unwritten.size and output.dtype.kind in "iuf":
                self.unwritten = _missing(self.unwritten, output)
        return {"only_moves": True} if only_moves else {"operands": operands}

    def _operands_in(self, use: Use) -> Iterator[Operand]:
        read = numbers_in(use)
        for number, argument in enumerate(self._arguments):
            if isinstance(argument, np.ndarray) and (start := _find(read, argument)) is not None:
                row = argument[0].size if argument.ndim > 1 else argument.size
                rows = range(start // row, (min(start + read.size, argument.size) - 1) // row + 1)
                if np.may_share_memory(read, argument):
                    self._read_in_place.add((number, start))
                yield Operand(use.region, number, rows, (number, start) in self._read_in_place)


def _distinct(value: Any) -> Any:
    """The numbers in a result, once each and in order."""
    if isinstance(value, list | tuple):
        value = np.concatenate([np.zeros(0), *map(_distinct, value)])
    return np.unique(value)


def numbers_in(use: Use, default: Any = np.uint8) -> Any:
    """A view of the elements that a kernel uses. `default` is their type if it is not known."""
    array, layout = values(use), use.region.layout or use.block.layout
    dtype = np.dtype(layout.dtype if layout else default)
    return array if use.region.strided or len(array) % dtype.itemsize else array.view(dtype)


def _are_the_same(inputs: list[Any], outputs: list[Any]) -> bool:
    if not inputs or sum(map(len, inputs)) != sum(map(len, outputs)):
        return False
    return np.array_equal(np.concatenate(inputs), np.concatenate(outputs))


def _find(part: Any, whole: Any) -> int | None:
    """Where the first values of one array lie in another."""
    if min(part.size, whole.size) < _TELLING or part.dtype.kind != "f":
        return None
    first, *others = part.flat[:_TELLING]
    whole = whole.ravel()
    starts = np.flatnonzero(whole[: len(whole) - len(others)] == first)
    for distance, value in enumerate(others, 1):
        starts = starts[whole[starts + distance] == value]
    return int(starts[0]) if len(starts) == 1 else None


def _missing(wanted: Any, output: Any) -> Any:
    """The wanted numbers that an output does not hold, even with rounding."""
    output, slack = np.unique(output), 1e-8 + 1e-5 * abs(wanted)
    below = np.searchsorted(output, wanted - slack)
    return wanted[below == np.searchsorted(output, wanted + slack, "right")]
