"""Takes the devices out of PyTorch's function calls, so that every one of them runs on the CPU."""

import sys
import weakref
from collections.abc import Callable
from functools import cache, partial
from types import FunctionType, MethodWrapperType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext, _device_constructors

from streamsan.trace import effects, hooks, host, indirect, versions
from streamsan.trace.memory import span
from streamsan.trace.torch import exchange, operators, state
from streamsan.trace.torch.state import (
    CUDA,
    DEVICE,
    PAGEABLE,
    PINNED,
    Patch,
    is_gpu,
    is_pinned,
    on_device,
    plainly,
    setting,
    tensors_in,
)

Tensor, Base = torch.Tensor, torch._C.TensorBase
_CHECKS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")
_RUN_USER_CODE = ("torch.Tensor.backward", "torch.autograd.backward", "torch.autograd.grad")
_CONSTRUCTORS = _device_constructors()
_unchecked: dict[Any, Any] = {}


class Functions(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        now, kwargs = state.now, kwargs or {}
        if type(func) is MethodWrapperType or now.log.finished:
            return func(*args, **kwargs)
        thread, called = now.thread, now.log.sites.called
        outer = api, _, caller = called.api, thread.given, thread.function
        if not api or api in _RUN_USER_CODE:
            called.api = _label(func)
        thread.given, thread.function = args, func
        try:
            if handler := HANDLERS.get(func):
                result = handler(func, *args, **kwargs)
            elif type(func) is FunctionType and func is not caller and _are_plain(types):
                result = self._enter(func, args, kwargs)
            elif "device" in kwargs or "pin_memory" in kwargs or func in _CONSTRUCTORS:
                result = _make(func, *args, **kwargs)
            else:
                result = func(*args, **kwargs)
            if now.after_call:
                now.after_call(func, result)
            return result
        except Exception as error:
            versions.note_failure(error)
            raise
        finally:
            called.api, thread.given, thread.function = outer

    def _enter(self, func: Any, args: Any, kwargs: Any) -> Any:
        """Follows the calls inside a Python function, by a copy that does not come here again."""
        if func not in _unchecked:
            scope = func.__globals__ | dict.fromkeys(_CHECKS, lambda *tensors: False)
            copy = FunctionType(func.__code__, scope, None, func.__defaults__, func.__closure__)
            copy.__kwdefaults__, _unchecked[func] = func.__kwdefaults__, copy
        with self:
            return _unchecked[func](*args, **kwargs)


mode = Functions()


def _are_plain(types: Any) -> bool:
    return all(kind is Tensor for kind in types)


@cache
def _label(func: Any) -> str:
    name = getattr(func, "__name__", "")
    if getattr(func, "__qualname__", "").startswith("Tensor") or getattr(Tensor, name, 0) is func:
        return f"torch.Tensor.{name}"
    module = str(getattr(func, "__module__", None) or "torch")
    module = module.replace("_C._nn", "nn.functional").replace("torch.functional", "torch")
    return f"torch.{name}" if "._" in module or module[:5] != "torch" else f"{module}.{name}"


def _default_device() -> Any:
    modes = torch._C._len_torch_function_stack()
    bottom = torch._C._get_function_stack_at(0) if modes else None
    return bottom.device if isinstance(bottom, DeviceContext) else None


def _make(func: Any, *args: Any, device: Any = None, pin_memory: Any = False, **kwargs: Any) -> Any:
    """A function that makes a tensor where it is told to."""
    if device is None and func in _CONSTRUCTORS:
        device = _default_device() or (None if "out" in kwargs else "cpu")
    gpu = is_gpu(device)
    if gpu and pin_memory:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    generator = kwargs.get("generator")
    if generator and device is not None and is_gpu(generator.device) != gpu:
        wanted, found = "cuda" if gpu else "cpu", generator.device.type
        raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")
    if device is not None:
        kwargs["device"] = "cpu" if gpu else device
    place = DEVICE if gpu else PINNED if pin_memory else device and PAGEABLE
    with setting(place=place):
        result = func(*args, **kwargs)
    if gpu and isinstance(result, Tensor) and not on_device(result):
        state.refuse(f"{_label(func)} on the GPU")
    return result


def _from_data(func: Any, *args: Any, device: Any = None, **kwargs: Any) -> Any:
    """`torch.tensor` and its kin fill a tensor on the CPU, and then upload it."""
    if func is Tensor.new_tensor:
        like, *args = args  # type: ignore[assignment]
        func, kwargs["dtype"] = torch.tensor, kwargs.get("dtype") or like.dtype
        device = like.device if device is None else device
    data = exchange.shared(args[0] if args else kwargs.get("data", kwargs.get("obj")))
    pin, needs_grad = kwargs.pop("pin_memory", False), kwargs.pop("requires_grad", False)
    device = _default_device() if device is None else device
    if isinstance(data, Tensor):
        dtype = args[1] if len(args) > 1 else kwargs.get("dtype")
        copy = func is torch.tensor or bool(kwargs.get("copy"))
        result = moved(data.detach() if func is torch.tensor else data, device, dtype, copy=copy)
    else:
        _read_items(data)
        with setting(given=(), waits=False):
            result = func(
                *args, device="cpu" if device is None or is_gpu(device) else device, **kwargs
            )
        result = moved(result, device)
    needs_grad = needs_grad or result.requires_grad
    return (_pin(func, result) if pin else result).requires_grad_(needs_grad)


def _read_items(data: Any) -> None:
    """C++ reads the tensors and arrays in a list without any operator."""
    if isinstance(data, list | tuple):
        for tensor in tensors_in(host.read_all(data)):
            operators.read(tensor, PINNED)


def _new(func: Any, like: Any, *args: Any, **kwargs: Any) -> Any:
    is_data = len(args) == 1 and hasattr(args[0], "__len__") and type(args[0]) is not torch.Size
    if is_data and on_device(like) and not isinstance(args[0], Tensor | torch.UntypedStorage):
        return _from_data(Tensor.new_tensor, like, *args, **kwargs)
    _read_items(args[0] if is_data else None)
    return _make(func, like, *args, **kwargs)


def moved(tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """`Tensor.to`, which makes a transfer if the tensor changes sides."""
    if other := tensors_in([*args[:1], kwargs.pop("other", None), kwargs.pop("tensor", None)]):
        args = (other[0].device, other[0].dtype, *args[1:])
    elif args and isinstance(args[0], torch.dtype | type):
        args = (None, *args)
    options = dict(zip(("device", "dtype", "non_blocking", "copy"), args, strict=False)) | kwargs
    device, here = options.pop("device", None), on_device(tensor)
    there = here if device is None else is_gpu(device)
    if there == here or (not there and torch.device(device).type != "cpu"):
        return Base.to(tensor, device=None if there else device, **options)
    options.pop("copy", None)
    if tensor.requires_grad and torch.is_grad_enabled():
        return ToCopy.apply(tensor, options)
    return _transfer(tensor, **options)


def _transfer(tensor: Any, non_blocking: bool = False, **options: Any) -> Any:
    """A copy on the other side. A download that does not block gets pinned memory."""
    if tensor.layout != torch.strided or tensor.is_nested:
        state.refuse("A sparse or nested tensor on the GPU")
    tensor = tensor.data if torch.nn.parameter.is_lazy(tensor) else tensor
    if tensor.is_meta:
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    with setting(place=(PINNED if non_blocking else PAGEABLE) if on_device(tensor) else DEVICE):
        result = torch.empty_like(tensor, **options)
    return Base.copy_(result, tensor, bool(non_blocking))


class ToCopy(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, tensor: Any, options: dict[str, Any]) -> Any:
        context.source = tensor.device, tensor.dtype
        return _transfer(tensor, **options)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return moved(gradient, *context.source), None


def _cuda(
    func: Any, tensor: Any, device: Any = None, non_blocking: Any = False, **more: Any
) -> Any:
    if device is not None and not is_gpu(device):
        raise RuntimeError("Invalid device, must be cuda device")
    return moved(tensor, CUDA, None, non_blocking, **more)


def _type(func: Any, tensor: Any, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return func(tensor).replace("torch.", "torch.cuda." if on_device(tensor) else "torch.")
    if isinstance(dtype, torch.dtype):
        return func(tensor, dtype, non_blocking)
    return moved(tensor, *_device_and_dtype(dtype), non_blocking)


def _device_and_dtype(kind: Any) -> tuple[Any, Any]:
    """Of an old tensor type, such as `torch.cuda.FloatTensor`, or of its name."""
    name = kind if isinstance(kind, str) else f"{kind.__module__}.{kind.__name__}"
    kind = getattr(torch, name.rpartition(".")[2])
    dtype = torch.get_default_dtype() if kind is Tensor else kind.dtype
    return CUDA if ".cuda." in name else "cpu", dtype


def _new_of_type(kind: Any, *args: Any, **kwargs: Any) -> Any:
    device, dtype = _device_and_dtype(kind)
    if device is CUDA:
        return torch.empty(0, dtype=dtype, device=CUDA).new(*host.read_all(args), **kwargs)
    _read_items(args[0] if args else None)
    return effects.reads(kind, *args, **kwargs)


def _set_default_type(kind: Any) -> None:
    device, dtype = _device_and_dtype(kind)
    torch.set_default_device(device)
    torch.set_default_dtype(dtype)
    hooks.known[id(Tensor)] = partial(_new_of_type, kind if device is CUDA else Tensor)


def _pin(func: Any, tensor: Any, device: Any = None) -> Any:
    if on_device(tensor):
        raise RuntimeError(f"cannot pin '{tensor.type()}' only dense CPU tensors can be pinned")
    if is_pinned(tensor):
        return tensor
    with setting(place=PINNED):
        return torch.empty_like(tensor, device=tensor.device).copy_(tensor)


def _numpy(func: Any, tensor: Any, *args: Any, force: bool = False, **kwargs: Any) -> Any:
    """The result is a view, and the user's own accesses are seen later.

    A library is taken to read it at once. While a copy is pending, a write there ends the run.
    """
    if on_device(tensor) and not force:
        raise TypeError(
            "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the "
            "tensor to host memory first."
        )
    if force:
        tensor = moved(tensor.detach(), "cpu").resolve_conj().resolve_neg()
    array = func(tensor, *args, **kwargs)
    if not hooks.is_rewritten(sys._getframe(2).f_code):
        operators.read(tensor)
        use = state.now.use(tensor)
        if use and func is Tensor.numpy:
            if state.now.log.is_pending(use):
                array.flags.writeable = False
            state.now.library_views.append(weakref.ref(array))
    return array


def _values(func: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    operators.read(tensor)
    return _without_waits(func, tensor, *args, **kwargs)


def _one_hot(func: Any, tensor: Any, num_classes: int = -1) -> Any:
    """On the CPU, `one_hot` checks its input's range. A GPU needs it only to count the classes."""
    if num_classes == -1 and tensor.numel():
        num_classes = int(tensor.max()) + 1
    return _without_waits(func, tensor, num_classes)


def _without_waits(func: Any, *args: Any, **kwargs: Any) -> Any:
    """It checks its arguments' values only on the CPU."""
    with setting(waits=False):
        return func(*args, **kwargs)


def _split(func: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    """It reads a tensor of places without any operator."""
    for places in tensors_in([*args, *kwargs.values()]):
        operators.read(places)
    return _without_waits(func, tensor, *args, **kwargs)


def _copied_out(func: Any, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """Under a dispatch mode it would leave `out` as it is."""
    result = func(*args, **kwargs)
    return result if out is None else out.resize_as_(result).copy_(result)


def _map(func: Any, tensor: Any, *args: Any) -> Any:
    """`apply_` and its kin go through the elements without any operator."""
    with plainly():
        operators.log_cpu(tensors_in([tensor, *args]), [tensor])
    return func(tensor, *args)


def _pointer(func: Any, tensor: Any) -> Any:
    state.now.expose(tensor.untyped_storage())
    if not on_device(tensor):
        with plainly():
            indirect.take_pointer(state.now.use(tensor))
    return func(tensor)


def _with_devices(func: Any, *args: Any, **kwargs: Any) -> Any:
    """A number means a GPU, which a CPU build does not know."""
    if args and type(args[0]) is int:
        args = (f"cuda:{args[0]}", *args[1:])
    elif args and isinstance(args[0], Tensor):
        args = (args[0].device, args[0].dtype, *args[1:])
    if type(kwargs.get("device")) is int:
        kwargs["device"] = f"cuda:{kwargs['device']}"
    return func(*args, **kwargs)


HANDLERS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor), _from_data),
    **dict.fromkeys((torch.device, torch._C._nn._parse_to), _with_devices),
    **dict.fromkeys((Tensor.numpy, Tensor.__array__), _numpy),
    Tensor.__repr__: _values,
    **dict.fromkeys((torch.tensor_split, Tensor.tensor_split), _split),
    Tensor.tolist: lambda func, tensor: _values(func, moved(tensor.detach(), "cpu")),
    **dict.fromkeys((Tensor.apply_, Tensor.map_, Tensor.map2_), _map),
    Tensor.new: _new,
    torch.linalg.matrix_rank: _copied_out,
    **dict.fromkeys((Tensor.to, Tensor.type_as), lambda func, *a, **k: moved(*a, **k)),
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda func, tensor, **options: moved(tensor, "cpu", **options),
    Tensor.type: _type,
    Tensor.pin_memory: _pin,
    Tensor.is_pinned: lambda func, tensor, device=None: is_pinned(tensor),
    Tensor.get_device: lambda func, tensor: 0 if on_device(tensor) else func(tensor),
    Tensor.data_ptr: _pointer,
    torch.nn.functional.one_hot: _one_hot,
    **dict.fromkeys(
        (torch.quantile, torch.nanquantile, Tensor.quantile, Tensor.nanquantile), _without_waits
    ),
}
"""Each is called in place of its function, with that function and its arguments."""


def _record_stream(tensor: Any, stream: Any) -> None:
    if not on_device(tensor):
        raise NotImplementedError(
            "Could not run 'aten::record_stream' with arguments from the 'CPU' backend."
        )
    owner, number = state.now.owner(tensor), stream._number
    if owner and owner.block.lease and owner.block.lease.stream != number:
        owner.record_stream(number)


def _as_array(function: Any, *args: Any, **kwargs: Any) -> Any:
    """`np.asarray` makes a view, while NumPy's other functions read the tensor at once."""
    if args and isinstance(args[0], Tensor) and not on_device(args[0]):
        with plainly():
            args = (args[0].numpy(), *args[1:])
    return effects.computes(function, *args, **kwargs)


def _is_instance(value: object, kinds: Any) -> bool:
    """The old tensor types, such as `torch.FloatTensor`, also ask where a tensor is."""
    if type(kinds) is type(torch.FloatTensor) and isinstance(value, Tensor):
        return bool(value.dtype == kinds.dtype and on_device(value) == kinds.is_cuda)
    return isinstance(value, kinds)


def _is_on_device(storage: Any) -> bool:
    owner = state.now.owners.get(storage._cdata)
    return owner is not None and owner.block.memory is DEVICE


def _resize_storage(storage: Any, size: int) -> Any:
    torch._C.StorageBase.resize_(storage, size)
    with state.now.lock:
        operators.resized(storage)
    return storage


def _clone_storage(storage: Any) -> Any:
    clone = torch.UntypedStorage(
        storage.nbytes(), device=torch._C.StorageBase.device.__get__(storage)
    )
    if _is_on_device(storage):
        state.now.own(clone, DEVICE)
    return clone.copy_(storage)


def _storage_pointer(storage: Any) -> Any:
    state.now.expose(storage)
    block = state.now.log.host.find(torch._C.StorageBase.data_ptr(storage))
    if block and block.memory is not DEVICE:
        indirect.take_pointer(span(block))
    return torch._C.StorageBase.data_ptr(storage)


def _attribute(kind: Any, name: str, is_there: Callable[[Any], bool], value: Any) -> property:
    real = getattr(kind, name).__get__

    def get(self: Any) -> Any:
        with plainly():
            return value if is_there(self) else real(self)

    return property(get)


def install(patch: Patch) -> None:
    _unchecked.clear()
    for function in (np.asarray, np.asanyarray):
        hooks.known[id(function)] = partial(_as_array, function)
    for kind in (Tensor, *torch._tensor_classes):
        if "sparse" not in kind.__module__:
            hooks.known[id(kind)] = partial(_new_of_type, kind)
    patch(torch, "set_default_tensor_type", _set_default_type)
    hooks.known[id(isinstance)] = _is_instance
    for name, value in {"device": CUDA, "is_cuda": True, "is_cpu": False}.items():
        patch(Tensor, name, _attribute(Base, name, on_device, value))
    patch(Tensor, "record_stream", _record_stream)
    storage = torch.UntypedStorage
    patch(storage, "device", _attribute(torch._C.StorageBase, "device", _is_on_device, CUDA))
    patch(storage, "resize_", _resize_storage)
    patch(storage, "clone", _clone_storage)
    patch(storage, "data_ptr", _storage_pointer)
