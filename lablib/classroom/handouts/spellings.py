"""The data of the card that sets each CUDA call beside its CuPy and PyTorch spellings."""

from typing import Any, NamedTuple


class Row(NamedTuple):
    """`calls`, `cupy` and `torch` have an item on each line. `waits` is true if the CPU does."""

    does: str
    calls: str
    cupy: str
    torch: str
    waits: bool = False


_COPY, _COPY_AND_WAIT = "cudaMemcpyAsync", "cudaMemcpyAsync\ncudaStreamSynchronize"
# fmt: off
SECTIONS = {
    "Memory": [
        Row("Device memory †", "cudaMalloc",
            'cp.empty(n, "f")', 'torch.empty(n, device="cuda")'),
        Row("Pinned memory †", "cudaHostAlloc",
            'cupyx.empty_pinned(n, "f")', "torch.empty(n, pin_memory=True)\nh.pin_memory()"),
        Row("Drop into the pool", "", "del d", "del d"),
        Row("Empty the pool", "cudaFree",
            "cp.get_default_memory_pool().free_all_blocks()", "torch.cuda.empty_cache()", True),
    ],
    "Copies": [
        Row("Upload", _COPY,
            "d.set(p)\ncp.asarray(p)",
            'd.copy_(p, non_blocking=True)\np.cuda(non_blocking=True)'),
        Row("Upload, and wait", _COPY_AND_WAIT,
            "cp.asarray(p, blocking=True)", "p.cuda()\nd.copy_(p)", True),
        Row("Download", _COPY,
            "d.get(out=p, blocking=False)",
            'p.copy_(d, non_blocking=True)\nd.to("cpu", non_blocking=True)'),
        Row("Download, and wait", _COPY_AND_WAIT,
            "d.get()\nfloat(d[0])", "d.cpu()\nd[0].item()", True),
        Row("Copy on the device", _COPY, "d[:] = e", "d.copy_(e)"),
    ],
    "Kernels": [
        Row("Compute", "cudaLaunchKernel", "d + e\nd[0] = 1", "d + e\nd[0].fill_(1)"),
        Row("Pick by a mask", f"cudaLaunchKernel\n{_COPY_AND_WAIT}", "d[d > 0]", "d[d > 0]", True),
        Row("Replay a graph", "cudaGraphLaunch", "graph.launch()", "graph.replay()"),
    ],
    "Streams": [
        Row("Make a side stream", "cudaStreamCreateWithFlags",
            "cp.cuda.Stream(non_blocking=True)", "torch.cuda.Stream()"),
        Row("Make it current", "", "with s: ...", "with torch.cuda.stream(s): ..."),
        Row("Record an event", "cudaEventRecord", "event.record(s)", "event.record(s)"),
        Row("t waits for an event", "cudaStreamWaitEvent",
            "t.wait_event(event)", "t.wait_event(event)"),
        Row("t waits for s", "cudaEventRecord\ncudaStreamWaitEvent",
            "t.wait_event(s.record())", "t.wait_stream(s)"),
    ],
    "The CPU": [
        Row("Ask about an event", "cudaEventQuery", "event.done", "event.query()"),
        Row("Wait for an event", "cudaEventSynchronize",
            "event.synchronize()", "event.synchronize()", True),
        Row("Wait for a stream", "cudaStreamSynchronize",
            "s.synchronize()", "s.synchronize()", True),
        Row("Wait for everything", "cudaDeviceSynchronize",
            "cp.cuda.Device().synchronize()", "torch.cuda.synchronize()", True),
    ],
}
DIFFERENCES = [
    ("A new stream", "is blocking, unless you ask otherwise.", "is non-blocking."),
    ("A plain upload", "returns at once if it can.", "always waits for its stream."),
    ("A dropped pinned source",
     "is held by `cp.asarray`, but not by `set`.",
     "is held until the upload is over."),
    ("An array in a second stream",
     "must be kept, or its own stream must wait.",
     "needs the same, or `d.record_stream(s)`."),
]
# fmt: on


def spellings() -> dict[str, Any]:
    sections = [
        {"title": title, "rows": [row._asdict() for row in rows]}
        for title, rows in SECTIONS.items()
    ]
    return {"sections": sections, "differences": DIFFERENCES}
