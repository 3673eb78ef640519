"""Memory with pending work that gets to code which is not followed, by any way but directly.

That is inside an iterator or an object, as a number, from a callback, or because it was kept.
"""

import gc
import io
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CoroutineType, FrameType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np

from streamsan.program.packages import OURS, is_own_module
from streamsan.trace import effects, host, unknown_calls, unknowns
from streamsan.trace.effects import Effect, Pending, identify
from streamsan.trace.memory import SMALLEST_ADDRESS, Use, span

Receiver = Callable[[Any], object]
"""Is given each buffer that the user's code hands back to the function that calls it."""

_CODE = (type, ModuleType, FunctionType, FrameType, GeneratorType, CoroutineType)
_FOLLOWED = (*OURS, "torch", "cupy")
_MAKE_VIEWS = ("asarray", "asanyarray", "ascontiguousarray", "shape", "size", "ndim")
_LOOK_AT_VALUES = (
    effects.reads,
    effects.plots,
    effects.computes,
    effects.unknown,
    effects.serializes,
    effects.compares,
)


def apply(effect: Effect, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Has an effect see a call, and follows the unknown values that the call is given."""
    if host.log.has_unknown:
        make = partial(_finished, _apply, effect, function)
        result = unknown_calls.call(make, function, *args, **kwargs)
        if result is not NotImplemented:
            return result
        if effect in _LOOK_AT_VALUES:
            args, kwargs = unknowns.plain((args, kwargs))
    return _apply(effect, function, *args, **kwargs)


def _finished(effect: Effect, /, *args: Any, **kwargs: Any) -> Any:
    result = effect(*args, **kwargs)
    return result() if type(result) is Pending else result


def _apply(effect: Effect, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Has an effect see a call's buffers, and looks for other ways to memory with pending work."""
    log = host.log
    if effects.host_functions.is_active:
        effects.host_functions.note_call(*identify(function))
    if not log.has_queued_on_host:
        return effect(function, *args, **kwargs)
    module, name = identify(function)
    package, label = module.partition(".")[0], f"{module}.{name}"
    if log.files.registered:
        touch_files(function, args, package in ("posix", "nt"))
    if effect not in _LOOK_AT_VALUES or package == "torch":
        return effect(function, *args, **kwargs)
    is_foreign = effect is effects.unknown
    for block in [block for block in log.kept_by.get(package, ()) if block.address]:
        log.note_pending(span(block), f"{package} again")
    for use in held_in((_container_of(function), args, kwargs), is_foreign):
        log.note_pending(use, label, only_writes=not is_foreign)
        if is_foreign and package not in sys.stdlib_module_names:
            log.kept_by[package][use.block] = None
    if not any(_may_hand_back(value) for value in (function, *args, *kwargs.values())):
        return effect(function, *args, **kwargs)

    def receive(buffer: Any) -> None:
        if is_foreign:
            log.note_pending(log.use_of(host.memory_of(buffer)), label)
        elif name not in _MAKE_VIEWS:
            host.read(buffer)

    return receiving(receive, partial(_finished, effect, function, *args, **kwargs))


def _container_of(function: Any) -> Any:
    """The object of a method, if it is one of Python's own containers."""
    owner = getattr(function, "__self__", None)
    is_container = type(owner).__module__ in ("collections", "queue", "types")
    return owner if is_container or isinstance(owner, slice) else None


def _may_hand_back(value: Any) -> bool:
    """Whether a library that is given this could run code of the user's with it."""
    if isinstance(value, list | tuple):
        return any(map(_may_hand_back, value[:8]))
    owner = value if isinstance(value, FunctionType | MethodType) else type(value)
    module = sys.modules.get(str(owner.__module__))
    return (
        isinstance(value, Iterator | partial | np.vectorize) or not module or is_own_module(module)
    )


def take_pointer(use: Use | None) -> None:
    """Whoever called for an address may use it now or later. The user's own uses are seen."""
    frame: FrameType | None = sys._getframe(1)
    while frame and _package(frame) in _FOLLOWED:
        frame = frame.f_back
    if not (use and frame) or host.log.sites.is_user(frame.f_code.co_filename):
        return
    if (package := _package(frame)) not in sys.stdlib_module_names:
        host.log.note_pending(use, f"{package} as a pointer")
        host.log.kept_by[package][use.block] = None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def held_in(arguments: object, in_own_objects: bool) -> Iterator[Use]:
    """The watched memory that arguments lead to, but for what `host.buffers_in` finds."""
    met = {
        id(buffer): buffer for buffer in host.buffers_in(arguments) if not _holds_objects(buffer)
    }
    pending: list[Any] = [arguments]
    while pending:
        value = pending.pop()
        kind = type(value)
        if kind is int and value >= SMALLEST_ADDRESS and (block := host.log.host.find(value)):
            yield span(block, value - block.address)
        if kind in host.ATOMS or id(value) in met:
            continue
        met[id(value)] = value
        if _holds_objects(value):
            pending += value.flat
        elif host.is_buffer(kind):
            yield from filter(None, [host.log.use_of(host.memory_of(value))])
        elif issubclass(kind, _CODE) or str(kind.__module__).startswith(_FOLLOWED):
            continue
        elif in_own_objects or not is_own_module(sys.modules.get(kind.__module__)):
            pending += gc.get_referents(value)


def _holds_objects(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == object


def touch_files(function: Any, args: tuple[Any, ...], takes_descriptor: bool) -> None:
    values: list[Any] = [getattr(function, "__self__", None), *args]
    for value in values:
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
            host.log.note_pending(host.log.use_of(host.memory_of(buffer)), package)
