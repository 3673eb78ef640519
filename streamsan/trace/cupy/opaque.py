"""The kernels of `cupyx.jit` and of cuTENSOR, whose accesses are known but not their values."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamsan.trace.cupy import arrays, state
from streamsan.trace.cupy.arrays import ndarray
from streamsan.trace.cupy.memory import workspace
from streamsan.trace.cupy.state import Unfollowed, named
from streamsan.trace.cupy.streams import number_of


class JitKernel:
    """It is taken to read all of each array, and to write each that its source may write."""

    cached_code = cached_codes = Unfollowed("The C++ source of a kernel")

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.__name__ = function, function.__name__

    def __getitem__(self, grid_and_block: Any) -> Callable[..., None]:
        grid, block = grid_and_block
        return lambda *args, **kwargs: self(grid, block, args, **kwargs)

    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], shared_mem: int = 0, stream: Any = None
    ) -> None:
        reads, writes = [], []
        for name, value in inspect.signature(self._function).bind(*args).arguments.items():
            if isinstance(value, ndarray):
                reads.append(value._use)
                if not self._only_reads(name, value.ndim):
                    writes.append(value._use)
            elif isinstance(value, np.ndarray):
                raise TypeError(f"{type(value)} is not supported for RawKernel")
        state.now.queue("launch", number_of(stream), reads, writes, opaque=True, assumed=True)

    @cached_property
    def _source(self) -> ast.AST | None:
        try:
            return ast.parse(textwrap.dedent(inspect.getsource(self._function)))
        except (OSError, SyntaxError):
            return None

    def _only_reads(self, name: str, ndim: int) -> bool:
        return self._source is not None and all(
            _is_load(parent, ndim)
            for parent in ast.walk(self._source)
            for child in ast.iter_child_nodes(parent)
            if isinstance(child, ast.Name) and child.id == name
        )


def _is_load(use: ast.AST, ndim: int) -> bool:
    """Whether an expression only loads one element of an array, or asks for its size."""
    if isinstance(use, ast.Subscript) and isinstance(use.ctx, ast.Load):
        indices = use.slice.elts if isinstance(use.slice, ast.Tuple) else [use.slice]
        return len(indices) == ndim and not any(isinstance(i, ast.Slice) for i in indices)
    if isinstance(use, ast.Call):
        return isinstance(use.func, ast.Name) and use.func.id == "len"
    return isinstance(use, ast.Attribute) and use.attr in ("size", "shape", "strides", "ndim")


def _cutensor(name: str, place_of_c: int) -> Callable[..., ndarray]:
    """The result replaces the operand C, or for an elementwise function goes to `out`."""

    def call(*args: Any, **kwargs: Any) -> ndarray:
        given = dict(zip(("C", "mode_C", "out"), args[place_of_c:], strict=False)) | kwargs
        result: ndarray = given["C"]
        if name.startswith("elementwise"):
            out = given.get("out")
            result = ndarray(result.shape, result.dtype) if out is None else out
        arrays.refuse_library_in_capture()
        reads = [value._use for value in (*args, *kwargs.values()) if isinstance(value, ndarray)]
        writes = [result._use]
        state.now.queue("launch", number_of(), reads, writes, opaque=True, workspace=workspace())
        return result

    return named(f"cupyx.cutensor.{name}", call)


_PLACES_OF_C = {"contraction": 6, "reduction": 4, "elementwise_binary": 4, "elementwise_trinary": 7}
MODULES: dict[str, dict[str, Any]] = {
    "cupyx.jit": {"rawkernel": lambda mode="cuda", device=False: JitKernel},
    "cupyx.cutensor": {
        **{name: _cutensor(name, place) for name, place in _PLACES_OF_C.items()},
        "create_mode": lambda *mode: mode,
    },
}
