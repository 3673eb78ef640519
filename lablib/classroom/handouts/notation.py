"""What a reader with no notebook at hand must be told about the names in printed code."""

import re

from lablib.classroom.handouts import prose
from lablib.classroom.handouts.code import Line

MEANINGS = {
    "rt": "is the CUDA runtime",
    "cu": "is the CUDA driver",
    "cp": "is CuPy",
    "np": "is NumPy",
    "cupyx.empty_like_pinned": "gives a NumPy array in pinned memory",
    "gpu.check": "raises if a call failed",
    "gpu.buffer": "allocates and fills one kind of memory",
    "gpu.busy": "queues a kernel that runs for so many ms",
    "gpu.clock": "reads the CPU's clock",
    "gpu.device_array": "wraps an address as a CuPy array",
    "gpu.time_call": "times a function until its GPU work is done",
    "gpu.device_ms": "times a function by the GPU's clock",
    "gpu.read": "queues a kernel that reads a buffer",
    "gpu.progress": "only shows a progress bar",
    "gpu.waits": "tells whether a function waits for a stream's earlier work",
    "gpu.scratch_file": "makes a temporary file",
    "cuda.malloc": "gives device memory",
    "cuda.host_alloc": "gives pinned memory",
    "cuda.device_pointer": "is the GPU's address for mapped memory",
    "cuda.busy": "queues a kernel that runs for so many ms",
    "cuda.launch": "queues a short kernel",
    "cuda.host_work": "occupies the CPU for so many ms",
    "cuda.host_read": "is a plain read by the CPU",
    "cuda.host_write": "is a plain write by the CPU",
    "cuda.memcpy": "takes the destination first",
    "cuda.memcpy_async": "takes the destination first",
    "lablib.run": "runs a program many times; a trial is wrong if it differs from program order",
}
ORDERING_CALLS = {
    "cuda": "To order work, `cuda` has `stream()`, `event()`, `event_record(e, stream=s)`, "
    "`stream_wait_event(s, e)`, `event_synchronize(e)`, `stream_synchronize(s)` and "
    "`device_synchronize()`.",
    "cp": "To order work, CuPy has `s = cp.cuda.Stream()`, `e = cp.cuda.Event()`, `e.record(s)`, "
    "`s.wait_event(e)`, `e.synchronize()` and `s.synchronize()`.",
    "rt": "To order work, `rt` has `cudaEventRecord(e, s)`, `cudaStreamWaitEvent(s, e, 0)`, "
    "`cudaEventSynchronize(e)` and `cudaStreamSynchronize(s)`.",
}


class Notation:
    """Explains each name once on a worksheet, under the first code that uses it."""

    def __init__(self) -> None:
        self._unexplained = dict(MEANINGS)
        self._unlisted = dict(ORDERING_CALLS)

    def note(self, lines: list[Line], to_repair: bool) -> list[prose.Span]:
        text = "\n".join(line.text for line in lines)

        def used(names: dict[str, str]) -> list[str]:
            return [name for name in names if re.search(rf"(?<![\w.]){re.escape(name)}[.(]", text)]

        sentences = [f"`{name}` {self._unexplained.pop(name)}." for name in used(self._unexplained)]
        if to_repair:
            sentences += map(self._unlisted.pop, used(self._unlisted))
        return prose.spans(" ".join(sentences))
