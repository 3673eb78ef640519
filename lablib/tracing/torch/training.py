"""What optimizers, gradient clipping and autocast ask of PyTorch's C++, which sees only the CPU."""

import threading
from functools import partial
from typing import Any

import torch

from lablib.tracing.torch.state import Patch, on_device

_group = torch._C._group_tensors_by_device_and_dtype


def _grouped(lists: Any, with_indices: bool = False) -> dict[Any, Any]:
    """With the wrong device in a key, clipping would download its factor, and so wait."""
    if not lists or not any(map(on_device, lists[0])):
        return dict(_group(lists, with_indices))
    places: dict[Any, list[int]] = {}
    for place, tensor in enumerate(lists[0]):
        places.setdefault((tensor.device, tensor.dtype), []).append(place)
    return {
        key: ([each and [each[i] for i in chosen] for each in lists], chosen * with_indices)
        for key, chosen in places.items()
    }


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


def install(patch: Patch) -> None:
    patch(torch._C, "_group_tensors_by_device_and_dtype", _grouped)
    patch(torch.backends.cudnn, "is_acceptable", lambda tensor: False)
    autocast = _Autocast()
    for name in _GET:
        patch(torch, _GET[name].__name__, partial(_Autocast.get, autocast, name))
        patch(torch, _SET[name].__name__, partial(_Autocast.set, autocast, name))
