"""Which of PyTorch's waits may order a program.

On the version that was measured, each one that was seen does. On any other, the function that
Python has called must leave PyTorch no choice: its result depends on values that are on the GPU,
or it is a request for a blocking copy. A release may remove any other wait, and some have.
"""

from typing import Any

import torch

from streamsan.trace.torch import state

_GIVE_A_VALUE = """item is_nonzero equal allclose __bool__ __int__ __index__ __float__ __complex__
    __contains__ __format__ __repr__ tolist"""
_GIVE_A_SHAPE = """nonzero argwhere where masked_select bincount repeat_interleave one_hot unique
    _unique _unique2 unique_dim unique_consecutive arange empty zeros ones __getitem__"""
_NEED_THE_GPU = frozenset(f"{_GIVE_A_VALUE} {_GIVE_A_SHAPE}".split())
_COPY = "to cuda copy_ _foreach_copy_ type type_as tensor as_tensor asarray new_tensor new"
_ASK_FOR_A_COPY = frozenset(_COPY.split())


def for_value() -> bool:
    """Whether the CPU is sure to wait for a value that the current operator takes from the GPU."""
    return _is_sure(_called() in _NEED_THE_GPU)


def for_upload(source: Any) -> bool:
    """Whether the CPU is sure to wait for a blocking upload."""
    called = _called()
    if called == "__setitem__":
        value = state.now.thread.given[-1]
        is_on_cpu = isinstance(value, torch.Tensor) and not state.on_device(value)
        return _is_sure(is_on_cpu and value.numel() > 1 and source.dim() > 0)
    return _is_sure(called in _ASK_FOR_A_COPY)


def _called() -> str:
    """An overload, such as `torch.ops.aten.nonzero.default`, goes by its operator's name."""
    return str(getattr(state.now.thread.function, "__name__", "")).partition(".")[0]


def _is_sure(is_forced: bool) -> bool:
    now = state.now
    if is_forced or now.is_measured:
        return True
    if now.thread.stream in now.gpu.captures:
        now.log.not_followed("PyTorch may wait for the GPU here, which a capture does not allow.")
    return False
