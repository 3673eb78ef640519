"""A function and its arguments, pickled so that another process can call it."""

import contextlib
import copy
import dis
import functools
import inspect
import io
import linecache
import marshal
import pickle
import sys
import threading
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple

import cloudpickle

from lablib.errors import BadType

_registry_lock = threading.Lock()


class Job(NamedTuple):
    function: bytes
    arguments: dict[str, Any]
    lines: dict[str, list[str]]
    """The function's source, for error messages. A notebook's cell is in no file."""
    on_gpu: bool
    """Whether the worker starts CUDA first, and checks for other processes on the GPU."""

    @classmethod
    def of(
        cls, function: Callable[..., Any], arguments: dict[str, Any], on_gpu: bool = True
    ) -> "Job":
        try:
            sent = pickled(function)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise BadType(
                f"{function.__name__} cannot be sent to the GPU's worker process: {error}.",
                "Make that object inside the function.",
            ) from None
        file = function.__code__.co_filename
        return cls(sent, arguments, {file: linecache.getlines(file)}, on_gpu)


def pickled(function: Callable[..., Any]) -> bytes:
    """Includes what it uses of its own module, which may be a script that must not run again."""
    name = function.__globals__.get("__name__", "")
    with _registry_lock, contextlib.ExitStack() as stack, io.BytesIO() as file:
        if name in sys.modules and name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(sys.modules[name])
            stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        _Pickler(file, name).dump(function)
        return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, module: str) -> None:
        super().__init__(file)
        self._module = module

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle may drop the file name, which errors need.
            return marshal.loads, (marshal.dumps(value),)
        if getattr(value, "__module__", None) == self._module and hasattr(value, "__wrapped__"):
            if hasattr(value, "cache_info"):  # It would be pickled by its name alone.
                return functools.cache, (value.__wrapped__,)
            if hasattr(value, "request"):  # An experiment inside another is a plain function.
                return copy.copy, (value.__wrapped__,)
        reduced = super().reducer_override(value)
        if inspect.isfunction(value) and reduced is not NotImplemented:
            # cloudpickle misses the globals that the body of a nested class reads. Annotations are
            # left out, because loading them could import anything.
            _, attributes = reduced[2]
            attributes.update(__globals__=globals_of(value), __annotations__={})
        return reduced


def globals_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The global variables that a function reads."""
    scope = function.__globals__
    return {name: scope[name] for name in _names_read(function.__code__) if name in scope}


@functools.lru_cache(maxsize=256)
def _names_read(code: CodeType) -> list[str]:
    own = [i.argval for i in dis.get_instructions(code) if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return own + [name for inner in nested for name in _names_read(inner)]
