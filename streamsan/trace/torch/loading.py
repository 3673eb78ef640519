"""`torch.save`, `torch.load`, and the workers of a `DataLoader`."""

import copy
import os
import sys
from collections.abc import Callable
from functools import partial, partialmethod
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader, _utils, dataloader

from streamsan.trace.torch import operators, state
from streamsan.trace.torch.state import Patch, on_device, tensors_in

Storage = torch.UntypedStorage


def _bytes_of(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _moved(storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
    return _bytes_of(storage).to(device, non_blocking=non_blocking).untyped_storage()


def _write_file(storage: Any, *args: Any) -> None:
    """The older format, which `pickle` uses too."""
    operators.read(_bytes_of(storage))
    torch._C.StorageBase._write_file(storage, *args)


def _save(save: Any, value: Any, file: Any, *args: Any) -> None:
    """PyTorch downloads each storage of the device just before it writes it."""

    def write_record(name: str, data: Any, size: int) -> None:
        if isinstance(data, Storage):
            operators.read(_bytes_of(data))
        file.write_record(name, data, size)

    methods = {"write_record": write_record, "write_record_metadata": file.write_record_metadata}
    save(value, SimpleNamespace(**methods), *args)


class _CpuOnly(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if any(map(on_device, tensors_in((args, result)))):
            state.refuse("A DataLoader's worker that uses the GPU")
        return result


class _OneWorker(dataloader._SingleProcessDataLoaderIter):  # type: ignore[misc]
    """Does the work of all the workers, in this process, as each batch is asked for."""

    _dataset_fetcher: Any

    def __init__(self, loader: Any) -> None:
        alone = copy.copy(loader)
        vars(alone).update(num_workers=0, timeout=0)
        facts = {"id": 0, "num_workers": 1, "seed": torch.initial_seed(), "dataset": loader.dataset}
        work = partial(_as_worker, _utils.worker.WorkerInfo(**facts))
        if loader.worker_init_fn:
            work(loader.worker_init_fn, 0)
        work(super().__init__, alone)
        self._dataset_fetcher = SimpleNamespace(fetch=partial(work, self._dataset_fetcher.fetch))


def _as_worker(info: Any, function: Callable[..., Any], *args: Any) -> Any:
    _utils.worker._worker_info = info
    try:
        with _CpuOnly():
            return function(*args)
    finally:
        _utils.worker._worker_info = None


def _iterate(loader: Any, plain: Any) -> Any:
    return _OneWorker(loader) if loader.num_workers else plain(loader)


def _writing(owner: Any, plain: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's C++ opens a file without the audit event that Python would raise."""
    sys.audit("open", path, "w", os.O_WRONLY | os.O_TRUNC)
    return plain(owner, path, *args, **kwargs)


def _from_file(plain: Any, filename: Any, shared: Any = False, *args: Any, **kwargs: Any) -> Any:
    if shared:
        sys.audit("open", filename, "r+", os.O_RDWR)
    return plain(filename, shared, *args, **kwargs)


def install(patch: Patch) -> None:
    writer, profile = torch.serialization._open_zipfile_writer_file, torch.autograd.profiler.profile
    for kind, name in ((writer, "__init__"), (profile, "export_chrome_trace")):
        patch(kind, name, partialmethod(_writing, getattr(kind, name)))
    patch(torch, "from_file", partial(_from_file, torch.from_file))
    patch(Storage, "from_file", partial(_from_file, Storage.from_file))
    patch(Storage, "to", _moved)
    patch(Storage, "cpu", partialmethod(_moved, device="cpu"))
    patch(Storage, "_write_file", _write_file)
    patch(torch.serialization, "_save", partial(_save, torch.serialization._save))
    patch(DataLoader, "__iter__", partialmethod(_iterate, DataLoader.__iter__))
