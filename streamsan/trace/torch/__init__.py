"""Follows the user's own PyTorch. It computes on the CPU, and a `Log` is written as for a GPU.

Importing this imports PyTorch, so a run does that only once the user's code has.
"""

import gc
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils import _device

from streamsan.torch_versions import GET_WORKING_TORCH
from streamsan.trace import threads, versions
from streamsan.trace.device import Gpu
from streamsan.trace.gaps import WrongTorch
from streamsan.trace.torch import (
    autograd,
    cuda,
    exchange,
    functions,
    loading,
    names,
    operators,
    parallel,
    state,
    training,
    unfollowed,
)

_FROZEN_BY_PYTHON = 10_000
"""Python 3.12 freezes a few objects itself. More mean that the caller did, and that must last."""


def install(gpu: Gpu, patch: state.Patch, undo: ExitStack) -> None:
    """Everything is put back when `undo` is closed."""
    log = gpu.log
    if torch.__version__ < "2.11":
        reason = f"PyTorch {torch.__version__} is too old to be followed. {GET_WORKING_TORCH}"
        log.stop(reason, WrongTorch)
    undo.callback(setattr, state, "now", state.now)
    state.now = state.TorchState(gpu, versions.is_measured())
    undo.callback(state.now.close)
    log.sites.libraries[Path(__file__).parent] = "torch.cuda"
    log.names.parts = names.parts
    if gc.get_freeze_count() < _FROZEN_BY_PYTHON:  # Full collections then skip PyTorch's objects.
        gc.freeze()
        undo.callback(gc.unfreeze)

    def patch_guarded(owner: Any, name: str, hook: Any) -> None:
        """A handler in a table is called by the function mode, which notes failures itself."""
        patch(owner, name, hook if isinstance(owner, dict) else versions.guarded(hook))

    for part in (functions, exchange, cuda, autograd, training, loading, parallel, unfollowed):
        part.install(patch_guarded)
    state.now.untraced_threads = threads.untraced_threads(log.sites.is_user)
    patch(threads, "following_torch", following)
    undo.callback(setattr, _device, "CURRENT_DEVICE", _device.CURRENT_DEVICE)
    patch(torch, "_GLOBAL_DEVICE_CONTEXT", type(torch._GLOBAL_DEVICE_CONTEXT)())


@contextmanager
def following() -> Iterator[None]:
    """Follows the current thread, and then gives it back the modes that it had."""
    before: list[Any] = _get_current_function_mode_stack()
    if functions.mode in before:
        yield
        return
    depth = torch._C._len_torch_dispatch_stack()
    try:
        torch._C._push_on_torch_function_stack(functions.mode)
        torch._C._push_on_torch_dispatch_stack(operators.mode)
        yield
    finally:
        while torch._C._len_torch_dispatch_stack() > depth:
            torch._C._pop_torch_dispatch_stack(None)
        while torch._C._len_torch_function_stack():
            torch._C._pop_torch_function_stack()
        for mode in before:
            torch._C._push_on_torch_function_stack(mode)
