"""The values of operators that a graph captures. They change nothing until it is replayed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from streamsan.trace.torch import state
from streamsan.trace.torch.state import on_device, plainly, tensors_in


@contextmanager
def unchanged(tensors: Sequence[Any]) -> Iterator[None]:
    """A captured operator still runs once, since only that gives the shapes of its results."""
    before = [(tensor, tensor.clone()) for tensor in tensors]
    yield
    for tensor, values in before:
        if tensor.shape == values.shape:
            tensor.copy_(values)


def replayer(op: Any, args: Any, kwargs: Any, result: Any) -> Callable[[], None]:
    places = tree_map_only(torch.Tensor, Captured, (args, kwargs, tensors_in(result)))
    return partial(_replay, op, *places)


def _replay(op: Any, *captured: Any) -> None:
    with plainly(), torch._C._DisableTorchDispatch(), torch._C._DisableAutocast():
        args, kwargs, outputs = tree_map_only(Captured, Captured.tensor, captured)
        for output, values in zip(outputs, tensors_in(op(*args, **kwargs)), strict=True):
            output.copy_(values)


def keep_bytes(tensor: Any) -> None:
    """Gives the replays a copy of the tensor's storage, to work on once that is gone."""
    owner = state.now.owner(tensor)
    if owner and owner.kept is None:
        storage = tensor.untyped_storage()
        owner.kept = torch.UntypedStorage(storage.nbytes()).copy_(storage)


class Captured:
    """A tensor's place in memory. Like a real graph, it does not keep the tensor alive."""

    def __init__(self, tensor: Any) -> None:
        self.owner, self.dtype = state.now.owner(tensor), tensor.dtype
        self.view = tensor.storage_offset(), tensor.shape, tensor.stride()
        keep_bytes(tensor)
        self.value = None if on_device(tensor) else tensor.clone()

    def tensor(self) -> Any:
        if self.value is not None or self.owner is None:
            return self.value
        return torch.empty(0, dtype=self.dtype).set_(self.owner.storage(), *self.view)
