"""Carries a run past a function that has no stand-in. Its gap keeps the run from being `safe`.

The call is taken to have changed the values of each array that it was given. Like any call that is
not known to wait, it orders nothing.
"""

import sys
from collections.abc import Iterator
from dis import opname
from inspect import isroutine
from typing import Any

import numpy as np

from streamsan.trace.cupy import state
from streamsan.trace.cupy.arrays import SCALARS, ndarray
from streamsan.trace.cupy.state import Unfollowed
from streamsan.trace.cupy.streams import Event, ExternalStream, Graph, number_of

_MAY_ORDER = ("cuda.", "cupy.cuda.", "cupy_backends.", "cupyx.distributed.")
"""Anything in these packages may order streams, or choose a stream or an allocator."""
_CONSTANTS = (*SCALARS, str, bytes, range, slice, type, np.dtype, type(None), Unfollowed)
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor"


def unfollowed(name: str) -> Unfollowed:
    """What stands for a name of the real library that has no stand-in."""
    if name.startswith(_MAY_ORDER) or "._" in name:
        return Unfollowed(name)
    return _Skipped(name)


def skip(name: str, args: Any, kwargs: dict[str, Any], reason: str = "") -> Any:
    """Leaves a gap in place of a call."""
    state.now.log.not_followed(reason or f"{name} is not followed.")
    result = Result(f"The result of {name}")
    result._kept = args, kwargs
    return result(*args, **kwargs)


def first_result(args: Any, kwargs: dict[str, Any]) -> "Result | None":
    """The first argument that comes from a skipped call. A call that has one is skipped too."""
    return next((value for value in leaves((args, kwargs)) if type(value) is Result), None)


def leaves(value: Any) -> Iterator[Any]:
    """What nested lists, tuples and dictionaries hold."""
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


class _Skipped(Unfollowed):
    def __getattr__(self, name: str) -> Unfollowed:
        return unfollowed(super().__getattr__(name)._name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return skip(self._name, args, kwargs)


class Result(Unfollowed):
    """A skipped call's result, or what is computed from it. A decision by it ends the run."""

    _kept: object
    """The call's arguments, which the real result may keep from going back to their pool."""
    __array_ufunc__ = None
    __array__ = __array_function__ = __len__ = __int__ = __setitem__ = Unfollowed.__call__
    __cuda_array_interface__ = property(Unfollowed.__call__)
    __hash__ = object.__hash__

    def __getattr__(self, name: str) -> Unfollowed:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        log = state.now.log
        if number_of() in state.now.captures:
            super().__call__()
        for value in leaves((args, kwargs)):
            if isinstance(value, ExternalStream | Event | Graph) or isroutine(value):
                super().__call__()
            elif isinstance(value, ndarray):
                log.make_unknown(value._use.block, log.site())
            elif not isinstance(value, _CONSTANTS):
                log.on_unknown_values()
                log.on_lost_values()
        return self

    def get(self, stream: Any = None, *args: Any, blocking: bool = True, **kwargs: Any) -> Any:
        """Whatever the result holds, to download it is to wait."""
        self(stream, *args, **kwargs)
        if blocking:
            state.now.synchronize(number_of())
        return self

    def __iter__(self) -> Iterator["Result"]:  # type: ignore[override]
        """Only `a, b = result` says how many items there are."""
        frame = sys._getframe(1)
        operation, count = frame.f_code.co_code[frame.f_lasti : frame.f_lasti + 2]
        if opname[operation] != "UNPACK_SEQUENCE":
            super().__call__()
        return iter([self] * count)

    def __float__(self) -> float:  # type: ignore[override]
        self.get()
        state.now.log.on_unknown_values()
        state.now.log.on_lost_values()
        return float("nan")

    def __repr__(self) -> str:
        if not state.now.log.finished:
            float(self)
        return "<a value that was not followed>"

    def __format__(self, spec: str) -> str:
        return repr(self)

    def __enter__(self) -> "Result":  # type: ignore[override]
        """The block may change what the calls inside it compute."""
        state.now.log.on_unknown_values()
        state.now.log.on_lost_values()
        return self

    def __exit__(self, *error: object) -> None:  # type: ignore[override]
        """It hides no error."""


for _name in _OPERATORS.split():
    setattr(Result, f"__{_name}__", Result.__call__)
    setattr(Result, f"__r{_name}__", Result.__call__)
for _name in ("getitem", "neg", "abs", "invert", "lt", "le", "eq", "ne", "gt", "ge"):
    setattr(Result, f"__{_name}__", Result.__call__)
