"""PyTorch's side of DLPack and of `__cuda_array_interface__`.

Only the C++ functions are replaced. PyTorch's own Python code makes the streams wait.
"""

from functools import partial
from typing import Any

import numpy as np
import torch

from streamsan.trace.exchange import Capsule, Export, from_interface, note_reader
from streamsan.trace.torch import state
from streamsan.trace.torch.state import CUDA, DEVICE, Patch, is_pinned, on_device, plainly


def shared(data: Any) -> Any:
    """A tensor on the device memory that an object offers, or else the object itself.

    PyTorch ignores the stream that the interface names, so nothing waits.
    """
    if isinstance(data, Capsule):
        return _import(data.take())
    if isinstance(data, torch.Tensor) or not hasattr(data, "__cuda_array_interface__"):
        return data
    return _import(from_interface(state.now.log, data, data.__cuda_array_interface__))


def _import(export: Export) -> Any:
    dtype = export.dtype
    if isinstance(dtype, np.dtype):
        dtype = torch.from_numpy(np.empty(0, dtype)).dtype
    if 0 in export.shape:
        return torch.empty(export.shape, dtype=dtype, device=CUDA)
    block, region = state.now.log.pointer(export.address)
    steps = region.lo, *export.strides
    if block.memory is not DEVICE or any(step < 0 or step % dtype.itemsize for step in steps):
        state.refuse("A device tensor on host memory, or with negative or unaligned strides,")
    if block.lease and block.lease.drop:
        state.refuse("A tensor on memory that has gone back to its pool")
    offset, *strides = (step // dtype.itemsize for step in steps)
    with plainly(), torch._C._DisableTorchDispatch():
        storage = state.now.borrow(block, export.owner)
        return torch.empty(0, dtype=dtype).set_(storage, offset, export.shape, strides)


def _to_dlpack(plain: Any, tensor: Any, *args: Any, **options: Any) -> Any:
    if is_pinned(tensor):
        state.refuse("Handing pinned memory to another library")
    if not on_device(tensor):
        return plain(tensor, *args, **options)
    if args or options.get("dl_device") not in (None, tensor.__dlpack_device__()):
        state.refuse("An export by DLPack to another device")
    tensor = tensor.detach().clone() if options.get("copy") else tensor.detach()
    state.now.expose(tensor.untyped_storage())
    name = str(tensor.dtype).removeprefix("torch.")
    dtype = np.dtype(name) if name in np.sctypeDict else tensor.dtype
    strides = tuple(step * tensor.itemsize for step in tensor.stride())
    return Capsule(Export(tensor.data_ptr(), tuple(tensor.shape), strides, dtype, tensor))


def _from_dlpack(plain: Any, capsule: Any) -> Any:
    return _import(capsule.take()) if isinstance(capsule, Capsule) else plain(capsule)


def install(patch: Patch) -> None:
    plain_interface = vars(torch.Tensor)["__cuda_array_interface__"].fget

    def interface(tensor: Any) -> Any:
        with plainly():
            if on_device(tensor):
                note_reader(state.now.log)
                state.now.expose(tensor.untyped_storage())
            return plain_interface(tensor)

    patch(torch.Tensor, "__cuda_array_interface__", property(interface))
    patch(torch._C, "_from_dlpack", partial(_from_dlpack, torch._C._from_dlpack))
    patch(torch._C, "_to_dlpack_versioned", partial(_to_dlpack, torch._C._to_dlpack_versioned))
    to_dlpack = partial(_to_dlpack, torch._C._to_dlpack)
    patch(torch._C, "_to_dlpack", to_dlpack)
    patch(torch, "to_dlpack", to_dlpack)
    patch(torch.utils.dlpack, "to_dlpack", to_dlpack)
