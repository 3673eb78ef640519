"""What a run on the GPU needs from real CuPy or real PyTorch, under the same names."""

import datetime
import platform
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.resources import files
from typing import Any, NamedTuple

from streamsan.errors import Unavailable

_CYCLES_PER_MS = 2_000_000
"""A GPU with a slower clock is kept busy for longer."""


class Allocated(NamedTuple):
    """A block that a pool handed out, or memory that the pool itself got from cudaMalloc."""

    memory: str
    address: int
    size: int
    is_from_cuda: bool = False

    def overlaps(self, other: "Allocated") -> bool:
        end = min(self.address + self.size, other.address + other.size)
        return self.memory == other.memory and max(self.address, other.address) < end


class Library(ABC):
    name: str
    title: str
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

    @abstractmethod
    def allocations(self) -> AbstractContextManager[Callable[[], list[Allocated]]]:
        """Gives a function that lists the device's allocations since it was last called."""


class Cupy(Library):
    name, title = "cupy", "CuPy"

    def __init__(self) -> None:
        import cupy

        kernels = files("streamsan.program").joinpath("kernels.cu").read_text()
        self.module, self._busy = cupy, cupy.RawKernel(kernels, "busy")

    def occupy(self, stream: Any, ms: float) -> None:
        current = self.module.cuda.get_current_stream()
        stream.use()  # Leaving a `with` block would forget an idiom's own `use()`.
        self._busy((1,), (1,), (self.module.int64(ms * 1_000_000),))
        current.use()

    def handle(self, stream: Any) -> int:
        return int(stream.ptr)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data if hasattr(array, "ctypes") else array.data.ptr)

    def synchronize(self) -> None:
        self.module.cuda.Device().synchronize()

    def empty_pool(self) -> None:
        self.module.get_default_memory_pool().free_all_blocks()

    @contextmanager
    def allocations(self) -> Iterator[Callable[[], list[Allocated]]]:
        from cupy.cuda import MemoryHook

        blocks: list[Allocated] = []

        class Hook(MemoryHook):  # type: ignore[misc]
            def alloc_postprocess(self, mem_ptr: int, mem_size: int, **others: int) -> None:
                blocks.append(Allocated("device", mem_ptr, mem_size, is_from_cuda=True))

            def malloc_postprocess(self, mem_ptr: int, size: int, **others: int) -> None:
                blocks.append(Allocated("device", mem_ptr, size))

        def new_blocks() -> list[Allocated]:
            new = blocks.copy()
            blocks.clear()
            return new

        with Hook():
            yield new_blocks


class Torch(Library):
    name, title = "torch", "PyTorch"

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

    @contextmanager
    def allocations(self) -> Iterator[Callable[[], list[Allocated]]]:
        cuda, seen = self.module.cuda, 0

        def new_blocks() -> list[Allocated]:
            nonlocal seen
            entries = cuda.memory._snapshot()["device_traces"][cuda.current_device()][seen:]
            seen += len(entries)
            return [
                Allocated("device", entry["addr"], entry["size"], entry["action"] != "alloc")
                for entry in entries
                if entry["action"] in ("alloc", "segment_alloc", "segment_map")
            ]

        cuda.init()
        cuda.memory._record_memory_history("all", context=None, stacks="python", clear_history=True)
        try:
            yield new_blocks
        finally:
            cuda.memory._record_memory_history(None)


LIBRARIES: dict[str, type[Library]] = {"cupy": Cupy, "torch": Torch}
