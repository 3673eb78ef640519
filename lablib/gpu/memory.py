"""Buffers of each kind of memory, and scratch files. All free themselves when dropped."""

import ctypes
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import cupy
import numpy as np
import psutil
from cuda.bindings import runtime
from numpy.typing import NDArray

from lablib.errors import BadType, BadValue, NoRoom, Unavailable
from lablib.gpu.status import check
from streamsan.units import GiB, byte_count, format_size

KINDS = ("pageable", "pinned", "mapped", "registered", "device")
_IN_MEMORY = {"tmpfs", "ramfs"}


class Buffer:
    """`size` bytes at the address `ptr`. `host` and `device` are array views of them."""

    def __init__(self, kind: str, ptr: int, size: int, release: Callable[[], object]) -> None:
        self.kind, self.ptr, self.size = kind, ptr, size
        self.free = weakref.finalize(self, _release_when_idle, release)

    @property
    def host(self) -> NDArray[np.uint8]:
        if self.kind == "device":
            raise BadType("The CPU cannot view device memory.", "Copy it to a host buffer first.")
        return host_array(self.ptr, self.size, owner=self)

    @property
    def device(self) -> Any:
        if self.kind == "pageable":
            raise BadType("The GPU cannot view pageable memory.", "Use a mapped or device buffer.")
        return device_array(self.device_ptr, self.size, owner=self)

    @property
    def device_ptr(self) -> int:
        """The address by which the GPU reaches the buffer."""
        if self.kind in ("device", "pageable"):
            return self.ptr
        return int(check(runtime.cudaHostGetDevicePointer(self.ptr, 0)))


def _release_when_idle(release: Callable[[], object]) -> None:
    runtime.cudaDeviceSynchronize()
    release()


def buffer(kind: str, size: int, value: int | None = 0) -> Buffer:
    """Allocate one of `KINDS` and set every byte to `value`; None leaves it untouched."""
    if kind not in KINDS:
        raise BadValue(f"{kind!r} is not a kind of memory.", f"Use one of {', '.join(KINDS)}.")
    size = require_room(size, on_device=kind == "device")
    if kind == "device":
        ptr = check(runtime.cudaMalloc(size))
        made = Buffer(kind, ptr, size, partial(runtime.cudaFree, ptr))
    elif kind in ("pinned", "mapped"):
        flag = runtime.cudaHostAllocMapped if kind == "mapped" else runtime.cudaHostAllocDefault
        ptr = check(runtime.cudaHostAlloc(size, flag))
        made = Buffer(kind, ptr, size, partial(runtime.cudaFreeHost, ptr))
    else:
        made = _from_the_os(kind, size)
    if value is not None and kind == "device":
        check(runtime.cudaMemset(made.ptr, value, size))
        check(runtime.cudaDeviceSynchronize())
    elif value is not None:
        ctypes.memset(made.ptr, value, size)
    return made


def _from_the_os(kind: str, size: int) -> Buffer:
    # Both are ordinary private memory. On Windows, ACCESS_COPY would be copy-on-write pages.
    access = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY
    pages = mmap.mmap(-1, size, access=access)
    ptr = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    if kind == "pageable":
        return Buffer(kind, ptr, size, pages.close)
    check(runtime.cudaHostRegister(ptr, size, runtime.cudaHostRegisterMapped))

    def release() -> None:
        runtime.cudaHostUnregister(ptr)
        pages.close()

    return Buffer(kind, ptr, size, release)


def require_room(size: int, on_device: bool) -> int:
    """Refuse a size beyond the free memory, which Windows would spill to RAM and Linux swap."""
    size = byte_count(size)
    free = check(runtime.cudaMemGetInfo())[0] if on_device else _spare_host_memory()
    if size > free:
        where = "GPU" if on_device else "host"
        raise NoRoom(
            f"{format_size(size)} is more than the {format_size(free)} of free {where} memory.",
            "Use a smaller size.",
        )
    return size


def _spare_host_memory() -> int:
    """Pinning the last of the available memory would stall the whole machine."""
    available = psutil.virtual_memory().available
    return available - min(available // 4, GiB)


def host_array(ptr: int, size: int, owner: object = None) -> NDArray[np.uint8]:
    """A NumPy view of the bytes at an address. It keeps `owner` alive."""
    raw: Any = (ctypes.c_ubyte * byte_count(size)).from_address(int(ptr))
    raw.owner = owner
    return np.frombuffer(raw, np.uint8)


def device_array(ptr: int, size: int, owner: object = None) -> Any:
    """A CuPy view of the bytes at an address that the GPU can reach. It keeps `owner` alive."""
    memory = cupy.cuda.UnownedMemory(int(ptr), byte_count(size), owner, cupy.cuda.Device().id)
    return cupy.ndarray(size, cupy.uint8, cupy.cuda.MemoryPointer(memory, 0))


def scratch_file(size: int, where: str = "disk", value: int | None = 0) -> IO[bytes]:
    """An open file of `size` bytes on "disk", in "tmpfs" or from "memfd", set to `value`.

    It has no name, so it vanishes when closed, however the process ends.
    """
    size = require_room(size, on_device=False)
    if where == "memfd" and sys.platform == "linux":
        file: IO[bytes] = os.fdopen(os.memfd_create("lablib"), "r+b")
    else:
        file = tempfile.TemporaryFile(dir=scratch_folder(where)[0])  # noqa: SIM115
    file.truncate(size)
    if value is not None:
        block = bytes([value]) * (1 << 20)
        for start in range(0, size, len(block)):
            file.write(block[: size - start])
        file.flush()
        file.seek(0)
    return file


def scratch_folder(where: str) -> tuple[Path, str]:
    """A writable folder on "disk" or in "tmpfs", and the name of its file system."""
    if where not in ("disk", "tmpfs", "memfd"):
        raise BadValue(f"{where!r} is not a place for a file.", "Use disk, tmpfs or memfd.")
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    for candidate in (tempfile.gettempdir(), "/var/tmp", "/dev/shm", "."):
        folder = Path(candidate).resolve()
        system = next((mounts[p] for p in (folder, *folder.parents) if p in mounts), "unknown")
        if os.access(folder, os.W_OK) and (system in _IN_MEMORY) == (where != "disk"):
            return folder, system
    raise Unavailable(f"There is no writable folder on {where}.", "Set TMPDIR to one.")
