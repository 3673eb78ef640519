"""What a run on the GPU needs from real CuPy or real PyTorch, under the same names."""

import datetime
import platform
from abc import ABC, abstractmethod
from typing import Any

from lablib.errors import Unavailable

_CYCLES_PER_MS = 2_000_000
"""A GPU with a slower clock is kept busy for longer."""
_SPIN = """
extern "C" __global__ void spin(long long nanoseconds) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now >= start && now - start < nanoseconds);
}
"""


class Library(ABC):
    name: str
    module: Any

    def machine(self) -> dict[str, Any]:
        from cuda import bindings
        from cuda.bindings import runtime

        failed, properties = runtime.cudaGetDeviceProperties(0)
        if failed:
            raise Unavailable("CUDA finds no GPU.", "Run `lablib doctor`.")
        return {
            "gpu": properties.name.decode(),
            "driver": runtime.cudaDriverGetVersion()[1],
            self.name: str(self.module.__version__),
            "cuda-bindings": getattr(bindings, "__version__", None),
            "python": platform.python_version(),
            "date": datetime.date.today().isoformat(),
        }

    @abstractmethod
    def occupy(self, stream: Any, ms: float) -> None:
        """Queue a kernel that takes this long. The current stream stays as it is."""

    @abstractmethod
    def handle(self, stream: Any) -> int: ...

    @abstractmethod
    def address(self, array: Any) -> int: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def empty_pool(self) -> None: ...


class Cupy(Library):
    name = "cupy"

    def __init__(self) -> None:
        import cupy

        self.module, self._spin = cupy, cupy.RawKernel(_SPIN, "spin")

    def occupy(self, stream: Any, ms: float) -> None:
        current = self.module.cuda.get_current_stream()
        stream.use()  # Leaving a `with` block would forget an idiom's own `use()`.
        self._spin((1,), (1,), (self.module.int64(ms * 1_000_000),))
        current.use()

    def handle(self, stream: Any) -> int:
        return int(stream.ptr)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data if hasattr(array, "ctypes") else array.data.ptr)

    def synchronize(self) -> None:
        self.module.cuda.Device().synchronize()

    def empty_pool(self) -> None:
        self.module.get_default_memory_pool().free_all_blocks()


class Torch(Library):
    name = "torch"

    def __init__(self) -> None:
        remedy = "Install a CUDA build of PyTorch."
        try:
            import torch
        except ImportError:
            raise Unavailable("PyTorch is not installed.", remedy) from None
        if not torch.cuda.is_available():
            raise Unavailable(f"PyTorch {torch.__version__} cannot use a GPU here.", remedy)
        self.module = torch

    def occupy(self, stream: Any, ms: float) -> None:
        with self.module.cuda.stream(stream):
            self.module.cuda._sleep(int(ms * _CYCLES_PER_MS))

    def handle(self, stream: Any) -> int:
        return int(stream.cuda_stream)

    def address(self, array: Any) -> int:
        return int(array.data_ptr())

    def synchronize(self) -> None:
        self.module.cuda.synchronize()

    def empty_pool(self) -> None:
        self.module.cuda.empty_cache()


LIBRARIES: dict[str, type[Library]] = {"cupy": Cupy, "torch": Torch}
