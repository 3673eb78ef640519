"""Two ways to trace an answer again, which show whether the GPU computes its result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lablib.classroom.marking.trials import for_each_array
from lablib.tracing.device import Tamper, values
from lablib.tracing.memory import Use

_FIRST_CODE, _SPACING = 2**30, 128
"""Codes are whole numbers that float32 and int32 both hold exactly."""


class Idle(Tamper):
    """Kernels do nothing: each output is left as an input of the same size, or else as zeros."""

    def __init__(self) -> None:
        self._inputs: list[tuple[Use, Any]] = []

    def before(self, reads: Sequence[Use]) -> None:
        self._inputs = [(use, values(use).copy()) for use in reads]

    def after(self, writes: Sequence[Use]) -> None:
        for target in writes if self._inputs else ():
            output, inputs = values(target), sorted(self._inputs, key=lambda i: i[0] != target)
            output[...] = next((each for _, each in inputs if each.shape == output.shape), 0)
        self._inputs = []


class Disguise(Tamper):
    """Puts a code in the place of each float in the inputs, which only a kernel can read.

    So the CPU can move the inputs, but what it computes from them comes out wrong. Signs and zeros
    are kept, since a mask may well be made on the CPU.
    """

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        found = [np.zeros(1)]
        for_each_array(lambda a: _has_codes(a) and found.append(np.unique(abs(a))), arguments)
        self._sorted = np.unique(np.concatenate(found))
        self._numbers = np.random.default_rng(0).permutation(len(self._sorted))
        self._meanings = self._sorted[np.argsort(self._numbers)]
        self.arguments = for_each_array(self._encoded, arguments)

    def _encoded(self, array: Any) -> Any:
        if not _has_codes(array):
            return array
        numbers = self._numbers[np.searchsorted(self._sorted, abs(array))]
        return np.array(np.sign(array) * (_FIRST_CODE + _SPACING * numbers), array.dtype)

    def decoded(self, array: Any) -> Any:
        if array.dtype.kind not in "fiu" or array.itemsize < 4:
            return array
        size = abs(array)
        is_code = (size >= _FIRST_CODE) & (size < _FIRST_CODE + _SPACING * len(self._meanings))
        if not is_code.any():
            return array
        plain, numbers = array.copy(), (size[is_code].astype(np.int64) - _FIRST_CODE) // _SPACING
        plain[is_code] = np.sign(array[is_code]) * self._meanings[numbers]
        return plain

    def before(self, reads: Sequence[Use]) -> None:
        for block, region in reads:
            layout = region.layout or block.layout
            array, dtype = values(Use(block, region)), np.dtype(layout.dtype if layout else "f")
            if not region.strided and not len(array) % dtype.itemsize:
                array = array.view(dtype)
            if (plain := self.decoded(array)) is not array:
                array[...] = plain
                block.change(region.lo, region.hi)


def _has_codes(array: Any) -> bool:
    return bool(array.dtype in (np.float32, np.float64))
