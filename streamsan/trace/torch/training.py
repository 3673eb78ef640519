"""What modules, optimizers and autocast ask of PyTorch's C++, which sees only CPU tensors."""

import threading
from functools import partial, partialmethod
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only

from streamsan.trace.torch import functions
from streamsan.trace.torch.state import Patch, on_device

_ACTIVITY = torch.profiler.ProfilerActivity
_group = torch._C._group_tensors_by_device_and_dtype


def _grouped(lists: Any, with_indices: bool = False) -> dict[Any, Any]:
    """With the wrong device in a key, clipping would download its factor, and so wait."""
    if not lists or not any(map(on_device, lists[0])):
        return dict(_group(lists, with_indices))
    places: dict[Any, list[int]] = {}
    for place, tensor in enumerate(lists[0]):
        places.setdefault((tensor.device, tensor.dtype), []).append(place)
    return {
        key: (
            [each and [each[i] for i in chosen] for each in lists],
            chosen if with_indices else [],
        )
        for key, chosen in places.items()
    }


def _attend(func: Any, *args: Any, **kwargs: Any) -> Any:
    """The user may have allowed only kernels that the CPU lacks."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return func(*args, **kwargs)


def _lstm(func: Any, *args: Any) -> Any:
    """oneDNN has no LSTM for 16 bits on most CPUs."""
    before = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(before and not _GET["enabled"]("cuda"))
    try:
        return func(*args)
    finally:
        torch._C._set_mkldnn_enabled(before)


def _flatten_parameters(rnn: Any) -> None:
    """cuDNN copies the weights to a new buffer, and drops the old ones."""
    weights = rnn._flat_weights
    if all(isinstance(weight, torch.Tensor) and on_device(weight) for weight in weights):
        with torch.no_grad():
            for weight in weights:
                weight.set_(weight.clone())


def _ctc_loss(func: Any, *args: Any) -> Any:
    """The lengths may be given on either side."""
    with functions.mode:
        lengths = [n.reshape(-1).tolist() if torch.is_tensor(n) else n for n in args[2:4]]
    return func(*args[:2], *lengths, *args[4:])


def _in_float32(func: Any, *args: Any, **kwargs: Any) -> Any:
    if _GET["enabled"]("cuda") and "out" not in kwargs:
        args = tree_map_only(torch.Tensor, _widened, args)
    return func(*args, **kwargs)


def _widened(tensor: Any) -> Any:
    is_narrow = tensor.dtype in (torch.float16, torch.bfloat16)
    return tensor.float() if is_narrow and on_device(tensor) else tensor


def _profile_cpu(profile: Any, plain: Any, *args: Any, **kwargs: Any) -> None:
    """The profiler still waits for the device when it stops."""
    plain(profile, *args, **kwargs)
    profile.kineto_activities = {_ACTIVITY.CPU}
    profile.profiler_kind = torch.autograd.ProfilerState.KINETO


def _nvtx_edge(context: Any, *error: object) -> None:
    """`emit_nvtx` waits for the device as it begins and ends."""
    if context.enabled:
        torch.cuda.synchronize()


def _unpacked(func: Any, *args: Any) -> Any:
    """The lengths of packed sequences stay on the CPU."""
    padded, lengths = func(*args)
    with torch._C._DisableTorchDispatch():
        return padded, lengths.clone()


class _Autocast(threading.local):
    """The CPU's autocast does the work of CUDA's, so what was asked of the CPU is kept here."""

    def __init__(self) -> None:
        self._asked = {"enabled": _GET["enabled"]("cpu"), "dtype": _GET["dtype"]("cpu")}

    def get(self, name: str, device_type: str = "cuda") -> Any:
        return self._asked[name] if device_type == "cpu" else _GET[name](device_type)

    def set(self, name: str, *args: Any) -> None:
        device_type, value = ("cuda", *args)[-2:]
        if device_type == "cpu":
            self._asked[name] = value
        else:
            _SET[name](device_type, value)
        in_force = "cuda" if self.get("enabled") else "cpu"
        for each, put in _SET.items():
            put("cpu", self.get(each, in_force))


_GET = {"enabled": torch.is_autocast_enabled, "dtype": torch.get_autocast_dtype}
_SET = {"enabled": torch.set_autocast_enabled, "dtype": torch.set_autocast_dtype}
_FLOAT32 = """softmax log_softmax layer_norm group_norm sum cumsum prod cumprod logsumexp exp expm1
    log log2 log10 log1p pow reciprocal rsqrt cosine_similarity mv addmv dot cross bilinear
    scatter_add index_put"""
"""CUDA's autocast takes mixed types for these, or gives float32, and the CPU's does not."""
_HANDLERS = {
    **{
        getattr(owner, name): _in_float32
        for name in _FLOAT32.split()
        for owner in (torch, torch._C.TensorBase)
        if hasattr(owner, name)
    },
    torch.nn.functional.scaled_dot_product_attention: _attend,
    torch.lstm: _lstm,
    torch.ctc_loss: _ctc_loss,
    torch._pad_packed_sequence: _unpacked,
}


def install(patch: Patch) -> None:
    patch(torch._C, "_group_tensors_by_device_and_dtype", _grouped)
    for function, handler in _HANDLERS.items():
        patch(functions.HANDLERS, function, handler)
    patch(torch.nn.RNNBase, "flatten_parameters", _flatten_parameters)
    profile = torch.autograd.profiler.profile
    patch(profile, "__init__", partialmethod(_profile_cpu, profile.__init__))
    patch(torch.profiler.profiler, "supported_activities", lambda: {_ACTIVITY.CPU, _ACTIVITY.CUDA})
    for name in ("__enter__", "__exit__"):
        patch(torch.autograd.profiler.emit_nvtx, name, _nvtx_edge)
    autocast = _Autocast()
    for name in _GET:
        patch(torch, _GET[name].__name__, partial(_Autocast.get, autocast, name))
        patch(torch, _SET[name].__name__, partial(_Autocast.set, autocast, name))
