"""Lab 07: the routes from a file to the GPU."""

from typing import Any

from lablib.loading.ring import upload_chunks
from lablib.recordings.experiments import experiment
from streamsan.program.builder import Cuda, program
from streamsan.units import MiB, whole_number

THREADS = [1, 2, 4, 8, 16]


@experiment(needs=["linux", "registration"])
def race_routes(size: int = 256 * MiB) -> list[dict[str, Any]]:
    """Four routes from opening the file until its bytes are in GPU memory."""
    from functools import partial

    import cupy as cp
    import numpy as np
    from cuda.bindings import runtime as rt

    import lablib
    from lablib import gpu
    from lablib.gpu.patterns import pattern_file, time_load

    def upload(out: Any, host: Any) -> None:
        gpu.check(
            rt.cudaMemcpy(out.data.ptr, host.ctypes.data, size, rt.cudaMemcpyKind.cudaMemcpyDefault)
        )

    def map_register_copy(path: str, out: Any) -> None:
        attribute = rt.cudaDeviceAttr.cudaDevAttrHostRegisterReadOnlySupported
        flags = rt.cudaHostRegisterReadOnly * gpu.check(rt.cudaDeviceGetAttribute(attribute, 0))
        view = np.memmap(path, mode="r" if flags else "c")
        gpu.check(rt.cudaHostRegister(view.ctypes.data, size, flags))
        upload(out, view)
        gpu.check(rt.cudaHostUnregister(view.ctypes.data))

    routes: dict[str, Any] = {
        "read, copy": lambda path, out: upload(out, np.fromfile(path, np.uint8)),
        "mmap, copy": lambda path, out: upload(out, np.memmap(path, mode="r")),
        "mmap, register, copy": map_register_copy,
        "ring of pinned buffers": lablib.load_file,
    }
    out = cp.empty(size, cp.uint8)
    with pattern_file(size) as path:
        return [
            {"route": route, "size": size, "load_ms": time_load(partial(load, path, out), out)}
            for route, load in gpu.progress(routes.items())
        ]


@experiment(needs=["linux"])
def ring_speed(chunk: int, size: int = 256 * MiB) -> list[dict[str, Any]]:
    """The ring with two slots of `chunk` bytes for each thread, by the number of threads."""
    from contextlib import closing

    import cupy as cp

    from lablib import gpu
    from lablib.gpu.patterns import pattern_file, time_load
    from lablib.loading.loader import Loader
    from lablib.loading.ring import Reader

    out = cp.empty(size, cp.uint8)

    def timed(path: str, threads: int) -> dict[str, Any]:
        loader = Loader(threads, chunk, slots=2)
        with closing(Reader(path)) as reader:
            samples = time_load(lambda: loader.load(reader, out), out)
        return {"threads": threads, "chunk_size": chunk, "size": size, "load_ms": samples}

    with pattern_file(size) as path:
        return [timed(path, threads) for threads in gpu.progress(THREADS)]


@program
def ring(cuda: Cuda, slots: int = 2, chunks: int = 6) -> None:
    """One thread's ring, by `load_file`'s own code. A CPU write stands for reading the file."""
    size, slots = 4 * MiB, whole_number(slots, "The number of slots", "2")
    out, ready = cuda.malloc(chunks * size), cuda.event()
    pinned = [cuda.host_alloc(size) for _ in range(slots)]
    cuda.event_record(ready)
    spans = [(i * size, (i + 1) * size) for i in range(chunks)]
    upload_chunks(cuda, out, spans, pinned, ready, lambda slot, _: cuda.host_write(slot))
    cuda.launch(reads=[out])
