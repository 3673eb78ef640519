"""Exercises on programs such as an instructor writes, for what no shipped lab asks of a rubric."""

from dataclasses import replace

import lablib
from lablib import MiB
from lablib.classroom import Exercise, Flow, Rubric
from streamsan.program.calls import Memory

CHUNKS, CHUNK = 4, 8 * MiB


downloads = Exercise(
    "win the overlap back",
    Rubric(
        {"launch": 2, "download": 2, "host_read": 2, "host_work": 1},
        [Flow(("launch", i), ("host_read", i), 16 * MiB, at=0) for i in range(2)],
        [
            (("download", 0), ("launch", 1)),
            *((("download", i), ("host_work", 0)) for i in range(2)),
        ],
        spent_ms={"host_work": 1},
        long_kernels=True,
        kernel_ms=[1, 1],
    ),
)


@lablib.program
def solve_downloads(cuda):
    """Pinned memory frees the CPU, a second stream frees the GPU, and the waits come last."""
    device = [cuda.malloc(16 * MiB) for _ in range(2)]
    host = [cuda.host_alloc(16 * MiB) for _ in range(2)]
    streams = [cuda.stream() for _ in range(2)]
    for i in range(2):
        cuda.busy(1, stream=streams[i])
        cuda.launch(writes=[device[i]], stream=streams[i])
        cuda.memcpy_async(host[i], device[i], stream=streams[i])
    cuda.host_work(1)
    for i in range(2):
        cuda.stream_synchronize(streams[i])
        cuda.host_read(host[i])


two_results = Exercise(
    "read the first result while the second is made",
    Rubric(
        {"launch": 2, "download": 2, "host_read": 2},
        [Flow(("launch", i), ("host_read", i), MiB, at=0) for i in range(2)],
        [(("launch", 1), ("host_read", 0))],
        long_kernels=True,
        kernel_ms=[1, 1],
    ),
)


@lablib.program
def solve_two_results(cuda):
    """An event marks a place in the stream, so the CPU can wait for the first copy alone."""
    result = cuda.malloc(MiB)
    mapped = [cuda.host_alloc(MiB, mapped=True) for _ in range(2)]
    copied = [cuda.event() for _ in range(2)]
    for i in range(2):
        cuda.busy(1)
        cuda.launch(writes=[result])
        cuda.memcpy_async(cuda.device_pointer(mapped[i]), result, kind="device_to_device")
        cuda.event_record(copied[i])
    for i in range(2):
        cuda.event_synchronize(copied[i])
        cuda.host_read(mapped[i])


next_input = Exercise(
    "write the next input in time",
    Rubric(
        {"host_write": 3, "launch": 3},
        [Flow(("host_write", i), ("launch", i), MiB, at=0) for i in range(3)],
        [(("launch", i), ("host_write", i + 1)) for i in range(2)],
        long_kernels=True,
        kernel_ms=[1, 1, 1],
        kernels_use=Memory.MAPPED,
        pinned_limit=2 * MiB,
    ),
)


@lablib.program
def solve_next_input(cuda):
    """Two buffers take turns, and each has an event behind the last kernel that read it."""
    mapped = [cuda.host_alloc(MiB, mapped=True) for _ in range(2)]
    read, stream = [cuda.event() for _ in range(2)], cuda.stream()
    for i in range(3):
        cuda.event_synchronize(read[i % 2])
        cuda.host_write(mapped[i % 2])
        cuda.busy(1, stream=stream)
        cuda.launch(reads=[mapped[i % 2]], stream=stream)
        cuda.event_record(read[i % 2], stream=stream)


_SAFE = Rubric(
    {
        "host_write": CHUNKS,
        "upload": CHUNKS,
        "launch": CHUNKS,
        "download": CHUNKS,
        "host_read": 1,
    },
    [
        *(Flow(("host_write", i), ("launch", i), CHUNK, at=0) for i in range(CHUNKS)),
        *(Flow(("launch", i), ("host_read", 0), CHUNK, at=i * CHUNK) for i in range(CHUNKS)),
    ],
    [(("launch", i), ("host_write", i + 1)) for i in range(CHUNKS - 1)],
    long_kernels=True,
    kernel_ms=[1] * CHUNKS,
    pinned_limit=(CHUNKS + 2) * CHUNK,
)
make_it_safe = Exercise("make it safe", _SAFE)
keep_the_overlap = Exercise(
    "keep all three engines busy",
    replace(
        _SAFE,
        overlaps=[
            *_SAFE.overlaps,
            *((("launch", i), ("upload", i + 1)) for i in range(CHUNKS - 1)),
            *((("download", i), ("launch", i + 1)) for i in range(CHUNKS - 1)),
        ],
    ),
)


@lablib.program
def solve_pipeline(cuda):
    """Five repairs, numbered below."""
    up, compute, down = (cuda.stream(non_blocking=True) for _ in range(3))
    staging = cuda.host_alloc(CHUNK)
    device = [cuda.malloc(CHUNK) for _ in range(2)]
    results = cuda.host_alloc(CHUNKS * CHUNK)  # 1: pinned, so that downloads do not stop the CPU
    uploaded, computed = cuda.event(), cuda.event()
    downloaded = [cuda.event() for _ in range(2)]
    for i in range(CHUNKS):
        buffer = device[i % 2]
        cuda.event_synchronize(uploaded)  # 2: the last upload has read the staging buffer
        cuda.host_write(staging)
        cuda.stream_wait_event(up, downloaded[i % 2])  # 3: this device buffer has been emptied
        cuda.memcpy_async(buffer, staging, stream=up)
        cuda.event_record(uploaded, stream=up)
        cuda.stream_wait_event(compute, uploaded)
        cuda.busy(1, stream=compute)
        cuda.launch(reads=[buffer], writes=[buffer], stream=compute)
        cuda.event_record(computed, stream=compute)  # 4: record first, then wait
        cuda.stream_wait_event(down, computed)
        cuda.memcpy_async(results[i * CHUNK : (i + 1) * CHUNK], buffer, stream=down)
        cuda.event_record(downloaded[i % 2], stream=down)
    cuda.stream_synchronize(down)  # 5: the results have arrived
    cuda.host_read(results)


SOLVED = [
    (downloads, solve_downloads),
    (two_results, solve_two_results),
    (next_input, solve_next_input),
    (make_it_safe, solve_pipeline),
    (keep_the_overlap, solve_pipeline),
]
