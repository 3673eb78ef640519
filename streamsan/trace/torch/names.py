"""What the user would call the tensors inside a module or an optimizer."""

import re
from collections.abc import Iterator
from typing import Any

import torch

from streamsan.trace.memory import Use
from streamsan.trace.torch import state


def parts(name: str, value: Any) -> list[tuple[str, Use]]:
    with state.plainly():
        found = ((label, _use(tensor)) for label, tensor in _tensors(name, value))
        return [(label, use) for label, use in found if use]


def _use(tensor: Any) -> Use | None:
    owner = None if tensor is None else state.now.owner(tensor)
    return state.now.use(tensor) if owner and owner.block.size else None


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """An object may be half built, so its attributes are only looked for."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        yield name, value
        if value.is_leaf:
            yield f"{name}.grad", value.grad
    elif issubclass(kind, torch.nn.Module) and "_modules" in vars(value):
        for path, module in torch.nn.Module.named_modules(value, prefix=name):
            for key, tensor in (*module._parameters.items(), *module._buffers.items()):
                yield from _tensors(re.sub(r"\.(\d+)\b", r"[\1]", f"{path}.{key}"), tensor)
    elif issubclass(kind, torch.optim.Optimizer):
        for group in vars(value).get("param_groups", ()):
            for parameter in group["params"]:
                if (use := _use(parameter)) and use.block.name:
                    yield from _tensors(use.block.name, parameter)
