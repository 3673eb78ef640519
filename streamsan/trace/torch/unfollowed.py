"""The parts of PyTorch that are not followed. Each leaves a gap at the line that uses it."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce, wraps
from types import FunctionType
from typing import Any

import torch

from streamsan.trace.torch import state
from streamsan.trace.torch.state import Patch

_STOPS = {
    "torch.distributed": """distributed.init_process_group distributed.rpc.init_rpc
        distributed.distributed_c10d.init_process_group
        distributed.distributed_c10d._get_default_group
        distributed.device_mesh.init_process_group""",
    "DistributedDataParallel": "nn.parallel.DistributedDataParallel.__init__",
    "DataParallel": "nn.DataParallel.__init__ nn.parallel.data_parallel",
    "Work in another process": "multiprocessing.spawn multiprocessing.start_processes",
    "TorchScript": "jit.load _C.ScriptFunction.__call__ _C.ScriptMethod.__call__",
    "torch.chain_matmul, which is deprecated,": "chain_matmul",
    "torch.export": "export.export export.load",
}
"""The run ends at any of these names in `torch`."""
_COMPILERS = ("compile", "jit.script", "jit.trace", "jit.trace_module")


def _noted(name: str, model: Any) -> Any:
    state.now.log.not_followed(f"torch.{name} is not followed. The code was run without it.")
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


def install(patch: Patch) -> None:
    def replace(path: str, value: object) -> None:
        *owners, name = path.split(".")
        with suppress(AttributeError):  # A build may lack torch.distributed.
            getattr(owner := reduce(getattr, owners, torch), name)
            patch(owner, name, value)

    for what, paths in _STOPS.items():
        for path in paths.split():
            replace(path, lambda *args, what=what, **kwargs: state.refuse(what))
    for name in _COMPILERS:
        replace(name, partial(_uncompiled, name))
    if frames := sys.modules.get("torch._dynamo.eval_frame"):
        patch(frames, "_maybe_set_eval_frame", partial(_set_eval_frame, frames.set_eval_frame))
