"""What a machine may lack, by the names that `lablib.experiment(needs=...)` takes."""

from typing import NamedTuple

from lablib.installation import CUDA_TORCH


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
    "torch": Feature("a CUDA build of PyTorch", CUDA_TORCH),
}
OF_THE_MACHINE = [name for name in FEATURES if name != "torch"]
"""PyTorch takes seconds to load, so it is looked for only when an experiment needs it."""
