"""Lab 04: the caveats of registering host memory."""

from typing import Any

from lablib.recordings.experiments import experiment
from streamsan.units import GiB, KiB, MiB

MAPPINGS = ["shared, writable", "private, writable", "read-only"]
PLACES = ["disk", "tmpfs", "memfd"]
UPLOADS = [1, 2, 4, 8]
NEEDS = ["linux", "registration"]
MAP_FIXED, MAP_LOCKED = 0x10, 0x2000
"""Linux's values on x86-64 and Arm; Python's mmap module lacks them."""


def _map_file(file: Any, size: int, mapping: str, extra_flags: int = 0) -> Any:
    """A NumPy view of a mapped file."""
    import mmap

    import numpy as np

    flags = mmap.MAP_PRIVATE if mapping == "private, writable" else mmap.MAP_SHARED
    access = mmap.PROT_READ | (0 if mapping == "read-only" else mmap.PROT_WRITE)
    return np.frombuffer(mmap.mmap(file.fileno(), size, flags | extra_flags, access), np.uint8)


def _try_register(ptr: int, size: int, flags: int = 0) -> str:
    """Register and unregister again; returns the status of registering."""
    from cuda.bindings import runtime as rt

    from lablib import gpu

    status = gpu.status_name(rt.cudaHostRegister(ptr, size, flags))
    if status == "cudaSuccess":
        gpu.check(rt.cudaHostUnregister(ptr))
    return status


@experiment(needs=NEEDS)
def register_files(flag: str) -> list[dict[str, Any]]:
    """Every mapping in every place, with the flag "none", "ReadOnly" or "MAP_LOCKED"."""
    from cuda.bindings import runtime as rt

    from lablib import gpu

    size = 16 * KiB  # Small enough to lock under any usual limit.
    flags, map_flags = {
        "none": (0, 0),
        "ReadOnly": (rt.cudaHostRegisterReadOnly, 0),
        "MAP_LOCKED": (0, MAP_LOCKED),
    }[flag]

    def attempt(place: str, mapping: str) -> dict[str, Any]:
        with gpu.scratch_file(size, place, value=1) as file:
            view = _map_file(file, size, mapping, map_flags)
            status = gpu.status_name(rt.cudaHostRegister(view.ctypes.data, size, flags))
            reached = None
            if status == "cudaSuccess":
                if flag != "ReadOnly" and mapping != "read-only":
                    alias = gpu.check(rt.cudaHostGetDevicePointer(view.ctypes.data, 0))
                    gpu.device_array(alias, size)[:] += 1
                    gpu.wait_for_gpu()
                    reached = file.read(1) == b"\x02"
                gpu.check(rt.cudaHostUnregister(view.ctypes.data))
        system = place if place == "memfd" else gpu.scratch_folder(place)[1]
        return {
            "place": place,
            "system": system,
            "mapping": mapping,
            "status": status,
            "reached_file": reached,
        }

    return [attempt(place, mapping) for place in PLACES for mapping in MAPPINGS]


@experiment(needs=NEEDS)
def edge_cases() -> list[dict[str, str]]:
    from cuda.bindings import runtime as rt

    from lablib import gpu

    pages, pinned, device = (gpu.buffer(kind, MiB) for kind in ("pageable", "pinned", "device"))
    ptr, half = pages.ptr, MiB // 2
    found = {
        "register an unaligned range": _try_register(ptr + 3, 1001),
        "register zero bytes": _try_register(ptr, 0),
        "register memory from cudaHostAlloc": _try_register(pinned.ptr, MiB),
        "unregister what was never registered": gpu.status_name(rt.cudaHostUnregister(ptr)),
    }
    gpu.check(rt.cudaHostRegister(ptr, 100, 0))
    found["register a second range in one page"] = _try_register(ptr + 200, 100)
    gpu.check(rt.cudaHostUnregister(ptr))

    gpu.check(rt.cudaHostRegister(ptr, half, 0))
    found["register the same range twice"] = _try_register(ptr, half)
    found["register an overlapping range"] = _try_register(ptr + half // 2, half)
    found["unregister by an inner pointer"] = gpu.status_name(rt.cudaHostUnregister(ptr + 4 * KiB))
    upload = rt.cudaMemcpy(device.ptr, ptr, MiB, rt.cudaMemcpyKind.cudaMemcpyHostToDevice)
    found["copy past the end of the registered range"] = upload[0].name
    found["then ask cudaGetLastError"] = rt.cudaGetLastError()[0].name
    gpu.check(rt.cudaHostUnregister(ptr))

    with gpu.scratch_file(MiB, "memfd") as file:
        view = _map_file(file, MiB, "shared, writable")
        file.truncate(half)
        found["register past the end of the file"] = _try_register(view.ctypes.data, MiB)
    return [{"attempt": attempt, "status": status} for attempt, status in found.items()]


@experiment(needs=NEEDS, fresh=True)
def under_a_lock_limit(size: int = 64 * MiB) -> dict[str, Any]:
    """With `ulimit -l` and `-m` at 64 KiB and no privileges: register, and map with MAP_LOCKED."""
    import errno
    import mmap
    import os
    import resource

    from lablib import gpu

    pages = gpu.buffer("pageable", size)
    for limit in (resource.RLIMIT_MEMLOCK, resource.RLIMIT_RSS):
        resource.setrlimit(limit, (64 * KiB, 64 * KiB))
    if os.getuid() == 0:
        os.setuid(65534)  # Root is exempt from the limit.
    try:
        mmap.mmap(-1, size, mmap.MAP_PRIVATE | MAP_LOCKED).close()
        locked = "succeeds"
    except OSError as error:
        locked = f"fails with {errno.errorcode[error.errno or 0]}"
    registered = _try_register(pages.ptr, size)
    return {
        "size": size,
        "limit_size": 64 * KiB,
        "cudaHostRegister": registered,
        "MAP_LOCKED": locked,
    }


@experiment(needs=["registration"])
def flags_and_pointers() -> dict[str, bool]:
    from cuda.bindings import runtime as rt

    from lablib import gpu

    registered = gpu.buffer("registered", MiB)
    attribute = rt.cudaDeviceAttr.cudaDevAttrCanUseHostPointerForRegisteredMem
    return {
        "map-host flag already set": bool(
            gpu.check(rt.cudaGetDeviceFlags()) & rt.cudaDeviceMapHost
        ),
        "CanUseHostPointerForRegisteredMem": bool(
            gpu.check(rt.cudaDeviceGetAttribute(attribute, 0))
        ),
        "device pointer equals host pointer": registered.device_ptr == registered.ptr,
    }


@experiment(needs=NEEDS, earlier_versions=True)
def register_over_4_gib(bits: int = 32) -> dict[str, Any]:
    """Registers 4 GiB + 1 MiB through an integer of `bits` bits. 64 bits pin all of it."""
    import mmap

    import numpy as np
    from cuda.bindings import runtime as rt

    from lablib import gpu
    from lablib.errors import NoRoom
    from lablib.gpu.memory import require_room

    wanted, map_noreserve = 4 * GiB + MiB, 0x4000
    passed = require_room(wanted % 2**bits, on_device=False)
    pages = np.frombuffer(mmap.mmap(-1, wanted, mmap.MAP_PRIVATE | map_noreserve), np.uint8)
    start = gpu.clock()
    status = gpu.status_name(rt.cudaHostRegister(pages.ctypes.data, passed, 0))
    elapsed = gpu.clock() - start
    if status != "cudaSuccess":
        raise NoRoom(f"This machine cannot pin {passed:,} bytes ({status}).", "Use bits=32.")
    last = gpu.check(rt.cudaPointerGetAttributes(pages.ctypes.data + wanted - 1))
    rt.cudaHostUnregister(pages.ctypes.data)
    return {
        "bytes_wanted": wanted,
        "bytes_passed": passed,
        "status": status,
        "took_ms": round(elapsed, 3),
        "last_byte_is": last.type.name,
    }


@experiment(needs=NEEDS, fresh=True)
def remap_while_registered(unregister_first: bool = False) -> dict[str, Any]:
    """Registers ones, maps new pages of twos at the same address, and uploads from there."""
    import ctypes
    import mmap

    from cuda.bindings import runtime as rt

    from lablib import gpu

    pages, device = gpu.buffer("pageable", MiB, value=1), gpu.buffer("device", MiB)
    gpu.check(rt.cudaHostRegister(pages.ptr, MiB, 0))
    if unregister_first:
        gpu.check(rt.cudaHostUnregister(pages.ptr))
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON | MAP_FIXED
    address, length = ctypes.c_void_p(pages.ptr), ctypes.c_size_t(MiB)
    ctypes.CDLL(None).mmap(address, length, access, flags, -1, ctypes.c_long(0))
    pages.host[:] = 2
    upload = rt.cudaMemcpy(device.ptr, pages.ptr, MiB, rt.cudaMemcpyKind.cudaMemcpyHostToDevice)
    return {
        "upload": gpu.status_name(upload),
        "the_CPU_holds": pages.host[0],
        "the_GPU_received": device.device.get()[0],
    }


@experiment(needs=NEEDS)
def register_or_copy(size: int) -> list[dict[str, Any]]:
    """Uploads a freshly mapped file several times over, set-up and clean-up included."""
    from cuda.bindings import runtime as rt

    from lablib import gpu

    device, staging = gpu.buffer("device", size), gpu.buffer("pinned", size)
    read_only = rt.cudaDeviceAttr.cudaDevAttrHostRegisterReadOnlySupported
    flags = rt.cudaHostRegisterReadOnly * gpu.check(rt.cudaDeviceGetAttribute(read_only, 0))

    def load(file: Any, route: str, uploads: int) -> None:
        view = _map_file(file, size, "read-only" if flags else "private, writable")
        source = view.ctypes.data
        if route == "register":
            gpu.check(rt.cudaHostRegister(source, size, flags))
        elif route == "copy to pinned first":
            staging.host[:], source = view, staging.ptr
        for _ in range(uploads):
            gpu.check(rt.cudaMemcpy(device.ptr, source, size, rt.cudaMemcpyKind.cudaMemcpyDefault))
        if route == "register":
            gpu.check(rt.cudaHostUnregister(source))

    def timed(file: Any, route: str, uploads: int) -> dict[str, Any]:
        gpu.fill(device, 0)
        samples = gpu.time_call(lambda: load(file, route, uploads), repeats=5)["finished_ms"]
        gpu.verify(device, 7)
        return {"route": route, "size": size, "uploads": uploads, "total_ms": samples}

    cases = [(r, n) for r in ("pageable", "copy to pinned first", "register") for n in UPLOADS]
    with gpu.scratch_file(size, value=7) as file:
        return [timed(file, route, uploads) for route, uploads in gpu.progress(cases)]
