"""Two ways to trace an answer again, which show whether the GPU computes its result."""

import ast
import linecache
from collections.abc import Sequence
from typing import Any

import numpy as np

from lablib.classroom.marking.trials import for_each_array
from lablib.classroom.marking.witness import numbers_in
from streamsan.program.origin import Edited
from streamsan.trace.device import Tamper, values
from streamsan.trace.memory import Use

_FIRST_CODE, _SPACING, _CODES = 2.0**61, 2.0**38, 2**23
"""Every float32 between two powers of two, which are far above any value in an exercise."""


class Idle(Tamper):
    """Kernels do nothing: each output is left as an input of the same size, or else as zeros."""

    def __init__(self) -> None:
        self._inputs: list[tuple[Use, Any]] = []

    def before(self, reads: Sequence[Use]) -> None:
        self._inputs = [(use, values(use).copy()) for use in reads]

    def after(self, writes: Sequence[Use]) -> dict[str, Any]:
        for target in writes if self._inputs else ():
            output = values(target)
            inputs = sorted(self._inputs, key=lambda read: read[0] != target)  # Itself first.
            output[...] = next((each for _, each in inputs if each.shape == output.shape), 0)
        self._inputs = []
        return {}


class Disguise(Tamper):
    """Puts a code in the place of each float in the inputs, which only a kernel can read.

    So the CPU can move the inputs, but what it computes from them comes out wrong. Signs and zeros
    are kept, since a mask may well be made on the CPU.
    """

    def __init__(self, arguments: tuple[Any, ...]) -> None:
        self._meanings = np.zeros(0)
        self.arguments = for_each_array(self._encoded, arguments)

    def _encoded(self, array: Any) -> Any:
        first, end = len(self._meanings), len(self._meanings) + array.size
        if not _is_float(array) or end > _CODES:
            return array
        self._meanings = np.append(self._meanings, abs(array))
        codes = _FIRST_CODE + _SPACING * np.arange(first, end, dtype=array.dtype)
        return np.asarray(np.sign(array) * codes.reshape(array.shape))

    def decoded(self, array: Any) -> Any:
        if not _is_float(array):
            return array
        numbers = abs(array) / _SPACING - _FIRST_CODE / _SPACING
        if not (is_code := (numbers >= 0) & (numbers < len(self._meanings))).any():
            return array
        meanings = self._meanings[np.where(is_code, numbers, 0).astype(np.int32)]
        return np.where(is_code, np.copysign(meanings.astype(array.dtype), array), array)

    def before(self, reads: Sequence[Use]) -> None:
        for use in reads:
            array = numbers_in(use, np.float32)
            if (plain := self.decoded(array)) is not array:
                array[...] = plain
                use.block.change(use.region.lo, use.region.hi)


def without_checks(file: str) -> Edited:
    """The file without its asserts, raises and exits, which fail on codes. No line moves."""
    old = "".join(linecache.getlines(file))
    lines = old.encode().splitlines(keepends=True)
    checks: list[Any] = list(filter(_is_check, ast.walk(ast.parse(old))))
    for node in sorted(checks, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last = node.lineno - 1, node.end_lineno - 1
        nothing = b"(" + b"\n" * (last - first) + b")"
        text = lines[first][: node.col_offset] + nothing + lines[last][node.end_col_offset :]
        lines[first : last + 1] = text.splitlines(keepends=True)
    return Edited(old, b"".join(lines).decode(), list(range(len(lines) + 1)))


def _is_check(node: ast.AST) -> bool:
    match node:
        case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(attr=name))):
            return name.startswith("assert") or name == "exit"
    return isinstance(node, ast.Assert | ast.Raise)


def _is_float(array: Any) -> bool:
    return bool(array.dtype in (np.float32, np.float64))
