"""Device memory that one library hands to another, by DLPack or by `__cuda_array_interface__`.

Both protocols pass an address, by which the importer finds the exporter's block. The importer
holds the exporter's array, and so the block goes back to the exporter's pool after both are gone.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

from streamsan.program.packages import TRACER
from streamsan.trace.log import Log

INTERFACE = "__cuda_array_interface__"


class Export(NamedTuple):
    """An array in device memory. Its strides are in bytes, and an empty one has no address."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    """NumPy's dtype, or PyTorch's if NumPy lacks it."""
    owner: object


class Capsule:
    """Stands for DLPack's `PyCapsule`. It carries no stream, and can be used only once."""

    def __init__(self, export: Export) -> None:
        self._export: Export | None = export

    def take(self) -> Export:
        export, self._export = self._export, None
        if export is None:
            raise ValueError("A DLPack tensor object cannot be consumed multiple times.")
        return export


def from_interface(log: Log, owner: object, interface: dict[str, Any]) -> Export:
    """What the value of an object's `__cuda_array_interface__` describes."""
    if interface.get("mask") is not None:
        log.stop("A masked device array is not followed.")
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    strides = interface.get("strides") or _dense_strides(shape, dtype.itemsize)
    return Export(interface["data"][0], shape, tuple(strides), dtype, owner)


def _dense_strides(shape: tuple[int, ...], itemsize: int) -> list[int]:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length
    return strides[::-1]


def note_reader(log: Log) -> None:
    """Leaves a gap unless the user or a stand-in asks for the caller's `__cuda_array_interface__`.

    C code has no frame of its own, so it shows as a frame that does not mention the name.
    """
    frame = sys._getframe(2)
    code, module = frame.f_code, str(frame.f_globals.get("__name__"))
    is_seen = module.startswith(TRACER) or log.sites.is_user(code.co_filename)
    if not (is_seen and INTERFACE in (*code.co_names, *code.co_consts)):
        log.not_followed("Handing device memory to another library is not followed.")
