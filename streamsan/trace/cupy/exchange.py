"""CuPy's side of DLPack and of `__cuda_array_interface__`, with the waits that it makes."""

import os
from typing import Any

import numpy as np

from streamsan.trace.cupy import state
from streamsan.trace.cupy.memory import MemoryPointer, UnownedMemory
from streamsan.trace.cupy.streams import ExternalStream, get_current_stream, pointer_of
from streamsan.trace.device import LEGACY
from streamsan.trace.exchange import Capsule, Export, from_interface, note_reader
from streamsan.trace.naming import Traced

_FIRST_GPU = (2, 0)
"""DLPack's number for CUDA, and the device's."""
_NO_ORDER = -1


class Exchanged(Traced):
    """The base of `ndarray`, which makes its arrays on the memory of other libraries."""

    __slots__ = ()

    def _export(self: Any) -> Export:
        return Export(self.size and self.data.ptr, self.shape, self.strides, self.dtype, self)

    @classmethod
    def _import(cls: Any, export: Export) -> Any:
        if not isinstance(export.dtype, np.dtype):
            state.now.log.stop(f"A CuPy array of {export.dtype} is not followed.")
        if 0 in export.shape:
            return cls(export.shape, export.dtype)
        pointer = MemoryPointer(UnownedMemory(export.address, 0, export.owner), 0)
        return cls(export.shape, export.dtype, pointer, export.strides)

    @property
    def __cuda_array_interface__(self: Any) -> dict[str, Any]:
        note_reader(state.now.log)
        interface = {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "descr": self.dtype.descr,
            "version": int(os.environ.get("CUPY_CUDA_ARRAY_INTERFACE_EXPORT_VERSION", "3")),
            "strides": None if self.flags.c_contiguous else self.strides,
            "data": (self._export().address, False),
        }
        if interface["version"] == 3:
            interface["stream"] = pointer_of() or LEGACY
        return interface

    @classmethod
    def _shared(cls, value: Any) -> Any:
        """An array on the memory of a value that has the interface, or else the value itself.

        The CPU waits for the stream that the interface names. PyTorch's names none.
        """
        if isinstance(value, cls | state.Unfollowed) or not hasattr(
            value, "__cuda_array_interface__"
        ):
            return value
        gpu, interface = state.now, value.__cuda_array_interface__
        waits = int(os.environ.get("CUPY_CUDA_ARRAY_INTERFACE_SYNC", "1"))
        if waits and interface.get("stream") is not None:
            gpu.synchronize(gpu.find("stream", interface["stream"]), hidden=True)
        return cls._import(from_interface(gpu.log, value, interface))

    def __dlpack_device__(self) -> tuple[int, int]:
        return _FIRST_GPU

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Capsule:
        """The importer's stream waits for CuPy's current one, whichever wrote the array."""
        if dl_device not in (None, _FIRST_GPU):
            state.now.log.stop("An export by DLPack to another device is not followed.")
        if copy:
            raise BufferError("copy=True only supported for copy to CPU.")
        current, importer = get_current_stream(), stream or LEGACY
        if importer not in (_NO_ORDER, current.ptr or LEGACY):
            ExternalStream(importer).wait_event(current.record())
        return Capsule(self._export())

    def toDlpack(self) -> Capsule:
        return Capsule(self._export())

    @classmethod
    def _from_dlpack(cls, array: Any, *, device: Any = None, copy: bool | None = None) -> Any:
        """An exporter is told CuPy's current stream. With a bare capsule, nothing waits."""
        if hasattr(array, "__dlpack_device__"):
            if device is not None:
                raise NotImplementedError("from_dlpack() does not support device yet.")
            if tuple(array.__dlpack_device__()) != _FIRST_GPU:
                raise TypeError("CPU arrays cannot be directly imported to CuPy.")
            options = {} if copy is None else {"copy": copy}
            export = state.now.log.watching(array.__dlpack__)
            array = export(stream=pointer_of() or LEGACY, **options)
        if not isinstance(array, Capsule):
            raise ValueError(f"This is not a DLPack capsule of device memory: {type(array)}")
        return cls._import(array.take())
