"""What this machine's GPU is and can do. `probe` runs in the worker."""

import contextlib
import functools
import mmap
import os
import platform
import re
import sys
from typing import Any

from lablib.errors import Unusable
from lablib.installation import CUDA_TORCH, load_cuda
from lablib.live.failures import cannot_launch
from streamsan.wording import brief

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
    driver, runtime, cupy = load_cuda()
    try:
        _run_kernels()
    except Exception as error:
        raise cannot_launch(error) from None
    from lablib.gpu.status import check, status_name

    def attribute(ask: Any, names: Any, name: str, device: Any) -> int:
        """0 for one that these bindings or this driver do not know."""
        if not hasattr(names, name):
            return 0
        returned = ask(getattr(names, name), device)
        status_name(returned)  # Clears the last error.
        return 0 if returned[0] else int(returned[1])

    device = check(driver.cuDeviceGet(0))
    of_runtime = functools.partial(
        attribute, runtime.cudaDeviceGetAttribute, runtime.cudaDeviceAttr
    )
    attributes = {name: of_runtime(f"cudaDevAttr{name}", 0) for name in _ATTRIBUTES}
    vmm = "CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED"
    present = {
        "linux": has_linux_facilities(),
        "mapping": attributes["CanMapHostMemory"],
        "registration": attributes["HostRegisterSupported"],
        "pools": attributes["MemoryPoolsSupported"],
        "vmm": attribute(driver.cuDeviceGetAttribute, driver.CUdevice_attribute, vmm, device),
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


def _run_kernels() -> None:
    """One of the labs' kernels and one of CuPy's, since only CuPy's needs the CUDA headers."""
    from lablib import gpu

    sevens = gpu.buffer("device", 16)
    gpu.fill(sevens, 7)
    if (got := (sevens.device + 1).get().tolist()) != [8] * 16:
        raise ValueError(f"7 + 1 gave {got[0]}")


def probe_torch() -> None:
    """Raises `Unusable` unless PyTorch runs a kernel on this GPU."""
    try:
        import torch

        is_cuda_build = torch.version.cuda is not None
        if is_cuda_build:
            torch.ones(1, device="cuda").add(1).item()
    except Exception as error:  # A broken installation can raise anything.
        if isinstance(error, ModuleNotFoundError) and error.name == "torch":
            raise Unusable("PyTorch is not installed.", CUDA_TORCH) from None
        raise Unusable(f"PyTorch cannot use the GPU ({brief(error)}).", CUDA_TORCH) from None
    if not is_cuda_build:
        raise Unusable(f"PyTorch {torch.__version__} is not a CUDA build.", CUDA_TORCH)


def require_host_functions() -> None:
    """Older bindings keep the GIL while they wait, so a host function in Python never starts."""
    from cuda import bindings

    version = getattr(bindings, "__version__", "0")
    if tuple(map(int, re.findall(r"\d+", version))) < (12, 9, 1):
        raise Unusable(
            "A host function would deadlock with cuda-bindings before 12.9.1.",
            'Run pip install "cuda-bindings>=12.9.2,<13".',
        )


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
