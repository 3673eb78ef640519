"""What CuPy keeps between calls. Each trace starts with a new state."""

import os
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, NoReturn, TypeVar

from streamsan.trace.device import Gpu
from streamsan.trace.log import Log

F = TypeVar("F", bound=Callable[..., Any])


class CupyState(Gpu):
    """The GPU, with the streams, allocators and generator that CuPy has chosen on it.

    In `thread`, `stream` is the current stream, and `stack` those of the open `with` blocks.
    """

    def __init__(self, log: Log) -> None:
        super().__init__(log)
        log.sites.libraries[Path(__file__).parent] = "cupy"
        self._allocator: Any = None
        self.pinned_allocator: Any = None
        self.pool: Any = None
        self.pinned_pool: Any = None
        self.random: Any = None

    @property
    def allocator(self) -> Any:
        """The one that this thread has chosen with `using_allocator`, or else the process's."""
        return getattr(self.thread, "allocator", None) or self._allocator

    @allocator.setter
    def allocator(self, allocator: Any) -> None:
        self._allocator = allocator


now = CupyState(Log("no run", lambda file: False))
now.log.finished = True


def per_thread_default() -> bool:
    return os.environ.get("CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "0") not in ("", "0")


def named(name: str, function: F) -> F:
    """Give a function the name that the log reports for the calls that it makes."""
    assert isinstance(function, FunctionType)
    function.__code__ = function.__code__.replace(co_qualname=name)
    function.__name__ = name.rpartition(".")[2]
    return function


class Unfollowed:
    """Something that the real library has. Importing it is harmless, and using it ends the run."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> "Unfollowed":
        if name.startswith("_"):
            raise AttributeError(name)
        return Unfollowed(f"{self._name}.{name}")

    def __repr__(self) -> str:
        return f"<{self._name}>"

    def __instancecheck__(self, value: object) -> bool:
        return False

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        now.log.stop(f"{self._name} is not followed.")

    __bool__ = __index__ = __float__ = __iter__ = __getitem__ = __setitem__ = __call__
    __enter__ = __exit__ = __mro_entries__ = __lt__ = __gt__ = __le__ = __ge__ = __call__
    __eq__ = __or__ = __ror__ = __and__ = __rand__ = __mul__ = __rmul__ = __call__
    __hash__ = object.__hash__
