"""The parts of PyTorch that are not followed. Each leaves a gap at the line that uses it."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce, wraps
from os import PathLike
from types import FunctionType, NoneType
from typing import Any, NoReturn, Self

import torch

from streamsan.trace.torch import state
from streamsan.trace.torch.state import Patch

_STOPS = {
    "torch.distributed.rpc": "distributed.rpc.init_rpc",
    "A device mesh": "distributed.device_mesh.DeviceMesh.__init__",
    "torch.export": "export.export export.load",
}
"""The run ends at any of these names in `torch`."""
_GAPS = {
    "TorchScript": "jit.load _C.ScriptFunction.__call__ _C.ScriptMethod.__call__",
    "torch.chain_matmul, which is deprecated,": "chain_matmul",
}
"""These run, and their operators are seen. A GPU may run others."""
_COMPILERS = ("compile", "jit.script", "jit.trace", "jit.trace_module")


class Unknown:
    """The result of a call that was skipped. The run ends where its value is needed."""

    def __init__(self, what: str) -> None:
        self._what = what

    def __getattr__(self, name: str) -> Self:
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __getitem__(self, key: object) -> Self:
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> "Unknown":
        return skipped(self._what, *args, *kwargs.values())

    def __format__(self, form: str = "") -> str:
        return "<unknown>"

    __repr__ = __format__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def _computed(self, *operands: object) -> Self:
        return self

    def _needed(self, *operands: object) -> NoReturn:
        state.now.log.stop(f"This needs the result of {self._what}, which is not followed.")

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __round__ = __neg__ = _computed
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = _computed
    __bool__ = __index__ = __float__ = __len__ = __iter__ = __hash__ = __reduce__ = _needed
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _needed


_PLAIN = (NoneType, int, float, str, PathLike, torch.device, torch.dtype, Unknown)


def skipped(what: str, *given: Any) -> Unknown:
    """Leaves a gap for a call, and goes on unless that could order work or change a value."""
    is_plain = all(issubclass(type(value), _PLAIN) for value in given)
    if not is_plain or what.endswith("synchronize"):
        state.refuse(what)
    state.now.log.not_followed(f"{what} is not followed. The code was run without it.")
    state.now.log.on_figure()
    return Unknown(what)


def refuse_attribute(real: type, name: str) -> NoReturn:
    """A stand-in for this class lacks a name. The run ends if the real one has it."""
    if hasattr(real, name) and not name.startswith("__"):
        state.refuse(f"{real.__name__}.{name}")
    raise AttributeError(f"'{real.__name__}' object has no attribute '{name}'")


def _noted(name: str, model: Any) -> Any:
    skipped(f"torch.{name}")
    return model


def _uncompiled(name: str, model: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A library may compile functions as it is imported. Those count only if they run."""
    model = next((kwargs[key] for key in ("func", "obj", "mod") if key in kwargs), model)
    is_library = not state.now.log.sites.is_user(sys._getframe(1).f_code.co_filename)
    if is_library and isinstance(model, FunctionType):
        return wraps(model)(lambda *args, **kwargs: _noted(name, model)(*args, **kwargs))
    if is_library and isinstance(model, type):
        return model
    if model is None:
        return partial(_uncompiled, name)
    return _noted(name, model)


def _set_eval_frame(plain: Callable[[Any], Any], callback: Any) -> Any:
    """What was compiled before the trace began gives itself away here."""
    return plain(_noted("compile", None) if callback else None)


def _spawn(
    fn: Any, args: Any = (), nprocs: int = 1, join: bool = True, *more: Any, **options: Any
) -> None:
    """A single process that the caller waits for is run in this one, for its own faults."""
    if nprocs != 1 or not join:
        state.refuse("Work in another process")
    state.now.log.not_followed("Another process is not followed. Its work was done in this one.")
    fn(0, *args)


def _stopping(what: str, plain: Any) -> Any:
    return lambda *args, **kwargs: state.refuse(what)


def _not_compiling(name: str, plain: Any) -> Any:
    return partial(_uncompiled, name)


def _with_gap(what: str, plain: Any) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        state.now.log.not_followed(f"{what} is not followed.")
        return plain(*args, **kwargs)

    return call


def install(patch: Patch) -> None:
    def replace(path: str, stand_in_for: Callable[[Any], object]) -> None:
        *owners, name = path.split(".")
        with suppress(AttributeError):  # A build may lack torch.distributed.
            owner = reduce(getattr, owners, torch)
            patch(owner, name, stand_in_for(getattr(owner, name)))

    for table, stand_in_for in ((_STOPS, _stopping), (_GAPS, _with_gap)):
        for what, paths in table.items():
            for path in paths.split():
                replace(path, partial(stand_in_for, what))
    for name in _COMPILERS:
        replace(name, partial(_not_compiling, name))
    for name in ("spawn", "start_processes"):
        patch(torch.multiprocessing, name, _spawn)
    if frames := sys.modules.get("torch._dynamo.eval_frame"):
        patch(frames, "_maybe_set_eval_frame", partial(_set_eval_frame, frames.set_eval_frame))
