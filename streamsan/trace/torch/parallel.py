"""What `DataParallel` and `DistributedDataParallel` ask of PyTorch's C++, with one GPU."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.autograd.graph import _get_grad_fn_or_grad_acc as _node_of
from torch.nn.parallel import _functions

from streamsan.trace.torch import functions, state, unfollowed
from streamsan.trace.torch.state import CUDA, Patch, is_gpu
from streamsan.trace.torch.streams import StreamContext


def _scatter(tensor: Any, devices: Any, chunk_sizes: Any, dim: int, streams: Any) -> list[Any]:
    """An input that is on the CPU goes up in the stream that is given, without blocking."""
    if len(devices) != 1 or not is_gpu(devices[0]):
        state.refuse("Scattering a tensor in several parts")
    with StreamContext(streams[0] if streams else None):
        return [functions.moved(tensor.chunk(1, dim)[0], CUDA, non_blocking=True)]


def _gather(tensors: Any, dim: int, destination: int | None) -> Any:
    whole = torch.cat(list(tensors), dim)
    return functions.moved(whole, "cpu" if destination == -1 else destination)


class Reducer:
    """Copies each gradient to a bucket when it is ready, and back when the backward pass ends.

    It keeps the parameters' nodes, so those stay in the stream in which it was made. In between
    lies a reduction in NCCL's stream, whose waits are not counted.
    """

    def __init__(self, parameters: list[Any], *options: Any) -> None:
        self._parameters, self._buckets_are_gradients = parameters, options[6]
        self._buckets = list(map(torch.empty_like, parameters))
        self._nodes = list(map(_node_of, parameters))
        self._is_expected = False
        self._ready: list[int] = []
        for index, node in enumerate(self._nodes):
            node.register_hook(partial(_if_alive, weakref.WeakMethod(self._on_gradient), index))

    def __getattr__(self, name: str) -> Any:
        unfollowed.refuse_attribute(torch._C._distributed_c10d.Reducer, name)

    def prepare_for_backward(self, outputs: Any) -> None:
        self._is_expected, self._ready = True, []

    def _on_gradient(self, index: int) -> None:
        parameter, bucket = self._parameters[index], self._buckets[index]
        if not self._is_expected or parameter.grad is None:
            return
        if not self._ready:
            torch.autograd.Variable._execution_engine.queue_callback(self._finish)
        self._ready.append(index)
        bucket.copy_(parameter.grad.detach())
        if self._buckets_are_gradients:
            parameter.grad = bucket

    def _finish(self) -> None:
        """A gradient that an earlier pass left under `no_sync` is reduced too."""
        self._is_expected = False
        for index, parameter in enumerate(self._parameters):
            if parameter.grad is not None:
                gradient, bucket = parameter.grad.detach(), self._buckets[index]
                if index not in self._ready:
                    bucket.copy_(gradient)
                bucket.div_(1)  # The mean over one process.
                gradient.copy_(bucket)

    def _orders_nothing(self, *args: Any) -> None:
        pass

    prepare_for_forward = set_logger = _rebuild_buckets = _set_static_graph = _orders_nothing
    _delay_all_reduce = _set_forward_pass_work_handle = _orders_nothing


def _if_alive(method: Callable[[], Any], index: int, *gradients: Any) -> None:
    if on_gradient := method():
        on_gradient(index)


class Logger:
    """It only keeps statistics."""

    def __init__(self, reducer: Reducer) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(("set_", "_set_")):
            raise AttributeError(name)
        return lambda *args: None


def _broadcast_coalesced(group: Any, tensors: list[Any], *options: Any) -> None:
    """The tensors are packed into one, and copied back from it, in the current stream."""
    for tensor in tensors:
        tensor.data.copy_(tensor.data.clone())


def _without_hook(*args: Any) -> None:
    unfollowed.skipped("A communication hook")


def install(patch: Patch) -> None:
    patch(torch._C, "_scatter", _scatter)
    patch(torch._C, "_gather", _gather)
    patch(_functions, "_streams", [None])
    if torch.distributed.is_available():
        from streamsan.trace.torch import distributed

        distributed.install(patch)
        patch(torch.distributed, "Reducer", Reducer)
        patch(torch.distributed, "Logger", Logger)
        patch(torch.distributed, "_verify_params_across_processes", lambda *args: None)
        patch(torch.distributed, "_broadcast_coalesced", _broadcast_coalesced)
        patch(torch.distributed, "_register_comm_hook", _without_hook)
        patch(torch.distributed, "_register_builtin_comm_hook", _without_hook)
