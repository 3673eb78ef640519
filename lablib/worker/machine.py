"""What this machine's GPU is and can do. `probe` runs in the worker."""

import contextlib
import functools
import mmap
import os
import platform
import re
import sys
from typing import Any, NamedTuple

from lablib.errors import Unavailable


class Feature(NamedTuple):
    what: str
    remedy: str


_NEWER = "Use the recording, or a GPU and driver that have it."
FEATURES = {
    "linux": Feature("Linux's memfd, mmap flags and /proc", "Use the recording, or Linux."),
    "mapping": Feature("mapping of host memory", _NEWER),
    "registration": Feature("cudaHostRegister", _NEWER),
    "pools": Feature("cudaMallocAsync", _NEWER),
    "vmm": Feature("virtual memory management (cuMemMap)", _NEWER),
}
INSTALL = 'In the project folder, run pip install ".[cuda12]" or ".[cuda13]".'
_ATTRIBUTES = (
    "AsyncEngineCount",
    "CanMapHostMemory",
    "CanUseHostPointerForRegisteredMem",
    "ConcurrentManagedAccess",
    "GPUDirectRDMASupported",
    "HostRegisterReadOnlySupported",
    "HostRegisterSupported",
    "Integrated",
    "L2CacheSize",
    "ManagedMemory",
    "MemoryPoolsSupported",
    "PageableMemoryAccess",
    "PageableMemoryAccessUsesHostPageTables",
    "UnifiedAddressing",
)


def has_linux_facilities() -> bool:
    return sys.platform == "linux" and hasattr(os, "memfd_create") and hasattr(mmap, "MAP_SHARED")


def probe() -> dict[str, Any]:
    """The machine's facts, with the GPU's `id` for the lock. Raises `Unavailable` without one."""
    driver, runtime = _start_driver()
    cupy = _load_cupy()
    from lablib.gpu.status import check

    device = check(driver.cuDeviceGet(0))
    attributes = {
        name: check(
            runtime.cudaDeviceGetAttribute(getattr(runtime.cudaDeviceAttr, f"cudaDevAttr{name}"), 0)
        )
        for name in _ATTRIBUTES
    }
    vmm = driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
    present = {
        "linux": has_linux_facilities(),
        "mapping": attributes["CanMapHostMemory"],
        "registration": attributes["HostRegisterSupported"],
        "pools": attributes["MemoryPoolsSupported"],
        "vmm": check(driver.cuDeviceGetAttribute(vmm, device)),
    }
    version = check(driver.cuDriverGetVersion())
    cuda = f"{version // 1000}.{version % 1000 // 10}"
    bus = _text(check(driver.cuDeviceGetPCIBusId(32, device)))
    return {
        "id": bus.replace(":", "-"),
        "gpu": _text(check(driver.cuDeviceGetName(128, device))),
        "driver": f"for CUDA {cuda}",
        "cuda": cuda,
        "cupy": f"{cupy.__version__} for CUDA {cupy.cuda.runtime.runtimeGetVersion() // 1000}",
        "system": f"{platform.system()} {'.'.join(platform.release().split('.')[:2])}",
        "cpus": os.cpu_count(),
        "memory": check(driver.cuDeviceTotalMem(device)),
        "features": [name for name, there in present.items() if there],
        "attributes": attributes,
        **_from_nvml(bus),
    }


@functools.cache
def require_cupy() -> None:
    """Raise `Unavailable`, with the remedy, unless CuPy can use a GPU in this process."""
    _start_driver()
    _load_cupy()


def _start_driver() -> tuple[Any, Any]:
    try:
        from cuda.bindings import driver, runtime
    except ImportError:
        if sys.platform == "darwin":
            raise Unavailable("macOS has no CUDA.", "Use the recordings.") from None
        raise Unavailable("cuda-bindings is not installed.", INSTALL) from None
    except Exception as error:
        raise Unavailable(f"cuda-bindings does not load ({_brief(error)}).", INSTALL) from None
    try:
        (status,) = driver.cuInit(0)
    except Exception:  # cuda-bindings has raised several types for a missing library.
        raise Unavailable(
            "No NVIDIA driver was found.", "If this machine has an NVIDIA GPU, install its driver."
        ) from None
    if status:
        raise Unavailable(
            f"The NVIDIA driver offers no GPU ({status.name}).",
            "Check that nvidia-smi lists one, and that CUDA_VISIBLE_DEVICES does not hide it.",
        )
    try:
        status = runtime.cudaGetDeviceCount()[0]
    except Exception as error:
        raise Unavailable(f"The CUDA runtime does not load ({_brief(error)}).", INSTALL) from None
    if status:
        raise Unavailable(
            f"The CUDA runtime cannot use this driver ({status.name}).",
            "Update the driver, or install the cuda12 extra in place of cuda13.",
        )
    return driver, runtime


def _load_cupy() -> Any:
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
        cupy.cuda.nvrtc.getVersion()
    except Exception as error:  # A broken installation can raise anything.
        raise Unavailable(
            f"CuPy does not load ({_brief(error)}).",
            f"Uninstall every cupy package, and keep just one. {INSTALL}",
        ) from None
    return cupy


def _brief(error: Exception) -> str:
    """An exception's type and first line, with each path cut down to its file's name."""
    line = next((line.strip() for line in str(error).splitlines() if line.strip("= ")), "")
    line = re.sub(r"""(?<!\w)(?:[A-Za-z]:)?(?:[/\\]+[^/\\:'"()]+)+[/\\]""", "", line)
    return f"{type(error).__name__}: {line[:120].rstrip('.')}".removesuffix(": ")


def _from_nvml(bus: str) -> dict[str, Any]:
    """The facts that only NVML knows, as far as it will tell them."""
    facts: dict[str, Any] = {}
    try:
        import pynvml
    except ImportError:
        return facts
    with contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        facts["driver"] = pynvml.nvmlSystemGetDriverVersion()
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(bus)
        with contextlib.suppress(pynvml.NVMLError):
            facts["bar1"] = pynvml.nvmlDeviceGetBAR1MemoryInfo(handle).bar1Total
        facts["pcie"] = [
            pynvml.nvmlDeviceGetMaxPcieLinkGeneration(handle),
            pynvml.nvmlDeviceGetCurrPcieLinkWidth(handle),
        ]
    return facts


def _text(raw: bytes) -> str:
    return raw.split(b"\0")[0].decode().strip()
