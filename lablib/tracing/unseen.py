"""Memory with pending work that gets to code which is not followed, by any way but directly.

That is inside an iterator or an object, as a number, from a callback, or because it was kept.
"""

import gc
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CoroutineType, FrameType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

from lablib.programs.packages import is_own_module
from lablib.tracing import host
from lablib.tracing.memory import Use, span

Receiver = Callable[[Any], object]
"""Is given each buffer that the user's code hands back to the function that calls it."""

_SMALLEST_ADDRESS = 1 << 32
_CODE = (type, ModuleType, FunctionType, FrameType, GeneratorType, CoroutineType)
_FOLLOWED = ("lablib", "torch", "cupy")


def note_pending(use: Use | None, to: str, only_writes: bool = False) -> None:
    if use and host.log.is_pending(use, only_writes):
        host.log.not_followed(
            f"Memory that the GPU may still be using gets to {to}, which is not followed."
        )


def take_pointer(use: Use | None) -> None:
    """Whoever called for an address may use it now or later. The user's own uses are seen."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _package(frame) in _FOLLOWED:
        frame = frame.f_back
    if not (use and frame) or host.log.sites.is_user(frame.f_code.co_filename):
        return
    if (package := _package(frame)) not in sys.stdlib_module_names:
        note_pending(use, f"{package} as a pointer")
        host.log.kept_by[package][use.block] = None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def held_in(arguments: object, in_own_objects: bool) -> Iterator[Use]:
    """The watched memory that arguments lead to, but for what `host.buffers_in` finds."""
    met = {
        id(buffer): buffer for buffer in host.buffers_in(arguments) if not _holds_objects(buffer)
    }
    pending = [arguments]
    while pending:
        value = pending.pop()
        kind = type(value)
        if kind is int and value >= _SMALLEST_ADDRESS and (block := host.log.host.find(value)):
            yield span(block, value - block.address)
        if kind in host.ATOMS or id(value) in met:
            continue
        met[id(value)] = value
        if _holds_objects(value):
            pending += value.flat
        elif host.is_buffer(kind):
            yield from filter(None, [host.log.use_of(host.memory_of(value))])
        elif not issubclass(kind, _CODE) and not str(kind.__module__).startswith(_FOLLOWED):
            if in_own_objects or not is_own_module(sys.modules.get(kind.__module__)):
                pending += gc.get_referents(value)


def _holds_objects(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def touch_files(function: Any, args: tuple[Any, ...], takes_descriptor: bool) -> None:
    for value in (getattr(function, "__self__", None), *args):
        if isinstance(getattr(value, "file", value), io.IOBase):
            with suppress(OSError, ValueError):
                host.log.files.touch(value.fileno())
    if takes_descriptor and args and isinstance(args[0], int):
        host.log.files.touch(args[0])


def receiving(receiver: Receiver, call: Callable[[], Any]) -> Any:
    """Makes a call in a frame that `hand_back` can find."""
    return call()


def hand_back(value: Any, caller: FrameType, is_rewritten: Callable[[Any], bool]) -> None:
    """The user's code returns or yields a value to a frame that is not the user's."""
    buffers = host.buffers_in(value)
    frame: FrameType | None = caller
    while buffers and frame and not is_rewritten(frame.f_code):
        if frame.f_code is receiving.__code__:
            for buffer in buffers:
                frame.f_locals["receiver"](buffer)
            return
        frame = frame.f_back
    package = _package(caller)
    is_library = not host.log.sites.is_user(caller.f_code.co_filename)
    if is_library and package not in sys.stdlib_module_names and package not in _FOLLOWED:
        for buffer in buffers:
            note_pending(host.log.use_of(host.memory_of(buffer)), package)
